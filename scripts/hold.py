#!/usr/bin/env python3
"""The same as `psij-ext hold`."""

from _checkout import run

raise SystemExit(run("hold"))
