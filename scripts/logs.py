#!/usr/bin/env python3
"""The same as `psij-ext logs`."""

from _checkout import run

raise SystemExit(run("logs"))
