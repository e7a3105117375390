"""From requests to a cluster of jobs. submitter.py is the way in.

surroundings.py asks the pool about its disks and rules, placement.py decides from them whether files are transferred,
and render.py writes the submit file.
"""
