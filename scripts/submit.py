#!/usr/bin/env python3
"""The same as `psij-ext submit`."""

from _checkout import run

raise SystemExit(run("submit"))
