#!/usr/bin/env python3
"""The same as `psij-ext nodes`."""

from _checkout import run

raise SystemExit(run("nodes"))
