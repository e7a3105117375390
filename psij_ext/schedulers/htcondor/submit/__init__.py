"""From requests to a cluster of jobs. submitter.py is the way in."""
