"""Python functions as jobs. executor.py is the way in.

1. On the caller's thread, pickles.py turns one call, or one chunk of a map, into a task. Under a token,
   fingerprints.py gives each call a key.
2. pool.py gathers the tasks that come close together, and settles their futures, from one thread.
3. courier.py sends them as one submit with files, which bundles.py writes. earlier.py first finds those that an
   earlier run has sent under the token.
4. On the node, start.py checks the version of Python, and node.py writes each call's outcome into one file of the job's
   private folder. The courier reads that file at the job's end.
"""
