"""Dependencies and throttles. gates.py runs in the watcher; process.py and children.py keep one at work."""
