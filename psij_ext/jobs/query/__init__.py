"""Asking how jobs stand. find.py is the way in.

answers.py asks the scheduler about jobs that are named, and tells a known job from another with its id. listing.py
finds those that have ended. For a page it comes in steps: with each, the scheduler says back to which place in the
order of submission it has given every job. details.py then adds what only the work directory knows.
"""
