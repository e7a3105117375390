#!/usr/bin/env python3
"""The same as `psij-ext run`."""

from _checkout import run

raise SystemExit(run("run"))
