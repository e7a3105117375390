#!/usr/bin/env python3
"""The same as `psij-ext fetch`."""

from _checkout import run

raise SystemExit(run("fetch"))
