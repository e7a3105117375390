"""Hearing of each change of a job, up to its end.

track.py has an entry for each job. background.py steps it from one thread for each schedd or server, which sessions
share. The scheduler is asked half a second after a change, and then ever more slowly, up to `poll_interval`. Where a
progress file tells how a job stands, queries are only a safety net. progress_files.py reads those. HTCondor's is the
event log, which gives a whole record unless it leaves a doubt, or the job is spooled. OAR's is written by the wrapper,
and only prompts a query; after its word of the end, OAR is asked with no pause for a few seconds.

What can block has threads of its own: the fetching of spooled output, and the user's callbacks.
"""
