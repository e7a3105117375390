#!/usr/bin/env python3
"""The same as `psij-ext usage`."""

from _checkout import run

raise SystemExit(run("usage"))
