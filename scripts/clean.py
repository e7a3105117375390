#!/usr/bin/env python3
"""The same as `psij-ext clean`."""

from _checkout import run

raise SystemExit(run("clean"))
