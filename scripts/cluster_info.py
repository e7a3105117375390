#!/usr/bin/env python3
"""The same as `psij-ext cluster_info`."""

from _checkout import run

raise SystemExit(run("cluster_info"))
