"""Sending each job exactly once. submission.py is the way in."""
