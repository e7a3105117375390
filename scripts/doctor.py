#!/usr/bin/env python3
"""The same as `psij-ext doctor`."""

from _checkout import run

raise SystemExit(run("doctor"))
