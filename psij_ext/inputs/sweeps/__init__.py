"""A table, read into a request for each row."""
