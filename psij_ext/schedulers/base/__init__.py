"""What a scheduler's folder provides. Every call works in bulk, and none assumes a command line.

scheduler.py puts together the parts of jobs.py, submitter.py and site.py. gates.py is for a scheduler that leaves
dependencies and throttles to the watcher.
"""
