#!/usr/bin/env python3
"""The same as `psij-ext connect`."""

from _checkout import run

raise SystemExit(run("connect"))
