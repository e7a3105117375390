"""Asking how jobs stand. find.py is the way in.

A look-up marks the ids that it could not ask about. Every answer about a job that is already known goes through
identity.py, which tells it from another job with the same id. pages.py fills a page from a listing that comes in steps:
with each, the scheduler says back to which place in the order of submission it has given every job.
"""
