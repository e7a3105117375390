#!/usr/bin/env python3
"""The same as `psij-ext queues`."""

from _checkout import run

raise SystemExit(run("queues"))
