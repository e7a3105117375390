"""The command line, and the front doors for Open OnDemand and for restricted ssh keys."""
