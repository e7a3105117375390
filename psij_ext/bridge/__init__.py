"""The code that knows PSI/J, apart from _plugin.py, through which PSI/J finds it. executor.py is the way in.

convert.py turns a JobSpec into a request, and a record into statuses. jobs.py binds each Job to the tracker, whose
thread then gives it every new record. callbacks.py sets the status, and that wakes PSI/J's own `Job.wait`.
"""
