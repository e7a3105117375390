"""A job's spec or script, read into a request."""
