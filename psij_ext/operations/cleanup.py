"""Clears the files of jobs that ended long ago. Submits call it, so no daemon is needed."""

from __future__ import annotations

import time
from collections.abc import Sequence

from psij_ext.errors import Error
from psij_ext.host.local import LocalHost
from psij_ext.log import warn
from psij_ext.model import iso_time
from psij_ext.schedulers.base import Scheduler
from psij_ext.workdir.layout import MANIFEST, RECEIPT, callers_root, marked_at

#: Bounds what one submit has to pay.
BATCHES_PER_PASS = 200
_LONGEST_PAUSE = 3600
_next_pass: dict[tuple[str, float], float] = {}


def _pause(scheduler: Scheduler) -> float:
    return min(_LONGEST_PAUSE, scheduler.settings.keep_days * 86400)


def is_due(scheduler: Scheduler) -> bool:
    store, now = scheduler.store, time.time()
    key = (store.site, scheduler.settings.keep_days)
    if now < _next_pass.get(key, 0):
        return False
    _next_pass[key] = now + _pause(scheduler)
    try:
        last = store.read_json(f"{store.site}/cleaned")
    except Error:
        return False
    return not isinstance(last, float) or now >= last + _pause(scheduler)


def clear_old_files(scheduler: Scheduler) -> None:
    """Never raises: the submit that it follows has succeeded."""
    try:
        _clear(scheduler)
    except Error as error:
        warn(f"old job files were not cleared: {error}")


def _older(names: Sequence[str], cutoff: float) -> list[str]:
    return [name for name in names if (marked_at(name) or cutoff + 1) <= cutoff]


def _clear(scheduler: Scheduler) -> None:
    store, now = scheduler.store, time.time()
    cutoff = now - scheduler.settings.keep_days * 86400
    store.write(store.site, {"cleaned": repr(now)})
    here, lists = LocalHost(), callers_root(scheduler.settings) + "/survivors"
    here.remove([f"{lists}/{name}" for name in _older(here.names(lists), cutoff)])

    marks = _older(store.host.names(store.batches), cutoff)
    if more := len(marks) > BATCHES_PER_PASS:
        import random

        # At random, or old batches that still run would stand in the way of the rest for ever.
        marks = random.sample(marks, BATCHES_PER_PASS)
    if marks and _clear_batches(scheduler, marks, cutoff) and more:
        store.host.remove([f"{store.site}/cleaned"])
        _next_pass.clear()


def _clear_batches(scheduler: Scheduler, marks: Sequence[str], cutoff: float) -> bool:
    store, submitter = scheduler.store, scheduler.submitter()
    batches = {}
    for mark in marks:
        folder = f"{store.batches}/{mark}"
        manifest = store.read_json(f"{folder}/{MANIFEST}") or {}
        ids = store.read_json(f"{folder}/{RECEIPT}")
        if ids is None:
            if time.time() - (marked_at(mark) or 0) < 86400:
                continue  # its submit may still be under way
            ids = submitter.find(folder, manifest.get("queue_name"))
        batches[folder] = (ids, manifest.get("token"))

    records = scheduler.lookup_each([native_id for ids, _ in batches.values() for native_id in ids], brief=True)
    doomed, tokens, last_kept = [], set(), iso_time(cutoff) or ""
    for folder, (ids, token) in batches.items():
        known = [records[native_id] for native_id in ids if native_id in records]
        # An id that now belongs to another batch says nothing of this one.
        if any(not r.ended or (r.end_time or "") > last_kept for r in known if r.batch in (folder, None)):
            continue
        if len(known) < len(ids) and store.read(f"{folder}/forgotten") is None:
            store.write(folder, {"forgotten": ""})  # one odd answer must not cost a live job its files
            continue
        doomed += [folder, *submitter.leftovers(folder, ids)]
        tokens.add(token)
    store.host.remove(doomed)
    _clear_tokens(scheduler, [token for token in tokens if token])
    return bool(doomed)


def _clear_tokens(scheduler: Scheduler, names: Sequence[str]) -> None:
    store, spent = scheduler.store, []
    for path in (f"{store.tokens}/{name}" for name in names):
        entry = store.read_json(path)
        if entry and max(store.host.sizes([attempt["folder"] for attempt in entry["attempts"]])) < 0:
            spent.append(path)
    store.host.remove(spent)
