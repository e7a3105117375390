#!/usr/bin/env python3
"""The same as `psij-ext ls`."""

from _checkout import run

raise SystemExit(run("ls"))
