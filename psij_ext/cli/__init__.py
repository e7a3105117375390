"""The command line, and the front doors for Open OnDemand and for restricted ssh keys.

main.py runs one class of verbs/, whose base is in verb.py. options/ has the flags that several verbs share, and output/
prints their results.
"""

import gc

# Only commands import this. Records make no cycles, and looking for them takes a twentieth of the start-up, and a tenth
# of a run on 10,000 jobs.
gc.set_threshold(200_000)
