#!/usr/bin/env python3
"""The same as `psij-ext resubmit`."""

from _checkout import run

raise SystemExit(run("resubmit"))
