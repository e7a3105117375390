"""Hearing of each change of a job, up to its end."""
