"""From requests to an array of jobs. submitter.py is the way in."""
