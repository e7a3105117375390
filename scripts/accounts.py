#!/usr/bin/env python3
"""The same as `psij-ext accounts`."""

from _checkout import run

raise SystemExit(run("accounts"))
