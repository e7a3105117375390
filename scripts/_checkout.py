"""Lets the scripts run from a plain copy of the repository, with nothing installed."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(__file__))))


def run(verb: str) -> int:
    from psij_ext.cli.main import main

    return main([verb, *sys.argv[1:]])
