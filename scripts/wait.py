#!/usr/bin/env python3
"""The same as `psij-ext wait`."""

from _checkout import run

raise SystemExit(run("wait"))
