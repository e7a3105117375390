#!/usr/bin/env python3
"""The same as `psij-ext release`."""

from _checkout import run

raise SystemExit(run("release"))
