#!/usr/bin/env python3
"""The same as `psij-ext delete`."""

from _checkout import run

raise SystemExit(run("delete"))
