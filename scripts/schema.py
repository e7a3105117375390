#!/usr/bin/env python3
"""The same as `psij-ext schema`."""

from _checkout import run

raise SystemExit(run("schema"))
