"""Keeps a program that forks, as multiprocessing does, from copying what another thread has half done."""

from __future__ import annotations

import os
import threading
from typing import Callable

#: No thread forks while another holds this. Hold it briefly, and take no other lock inside.
held_off = threading.RLock()
_resets: list[Callable[[], object]] = []


def in_each_child(reset: Callable[[], object]) -> None:
    """For what belongs to the parent's threads and processes, of which the child has none."""
    _resets.append(reset)


def _start_child() -> None:
    held_off.release()
    for reset in _resets:
        reset()


os.register_at_fork(before=held_off.acquire, after_in_parent=held_off.release, after_in_child=_start_child)
