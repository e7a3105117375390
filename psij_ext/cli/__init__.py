"""The command line, and the front doors for Open OnDemand and for restricted ssh keys.

main.py runs one class of verbs/, whose base is in verb.py. options/ has the flags that several verbs share, and output/
prints their results.
"""
