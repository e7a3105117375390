"""What a job runs first. Its arguments are the caller's Python, and the folders to import from.

Any Python must be able to read this file, so that a wrong one can say so.
"""

import platform
import sys

PYTHON = platform.python_implementation() + " " + ".".join(platform.python_version_tuple()[:2])

if __name__ == "__main__":
    if sys.argv[1] != PYTHON:
        found = "the node's " + sys.executable + " is " + PYTHON
        sys.exit("psij-ext: " + found + ", and the calls need " + sys.argv[1] + ": set python= to the path of one.")
    __import__("psij_ext_node").main(sys.argv[2:])
