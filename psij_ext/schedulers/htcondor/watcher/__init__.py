"""Dependencies and throttles. gates.py runs in the watcher; job.py and care.py keep one at work."""
