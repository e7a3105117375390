#!/usr/bin/env python3
"""The same as `psij-ext get_info`."""

from _checkout import run

raise SystemExit(run("get_info"))
