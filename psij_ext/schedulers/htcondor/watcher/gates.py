"""HTCondor's part of the watcher."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Unreachable
from psij_ext.core.model import Gate
from psij_ext.core.reasons import folder_is_missing, passing_trouble
from psij_ext.core.text import one_line
from psij_ext.schedulers.base.gates import Child, Gates
from psij_ext.schedulers.htcondor.formats import ads, ids, native, states
from psij_ext.schedulers.htcondor.formats.ads import Ad
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher import waits
from psij_ext.schedulers.htcondor.watcher.parents_files import ParentsFiles
from psij_ext.store import upgrade
from psij_ext.store.layout import Workdir

#: With no shared disk, the watcher's own ad is the only news.
_SECONDS_BETWEEN_CALLS = 4
_SECONDS_TO_EXPECT_CHILDREN = 120
_GATE = ("ClusterId", "ProcId", "JobStatus", waits.READY)
_CHILD = (*ads.BRIEF, "QDate", "PsijBatch", waits.AFTER, waits.THROTTLE, waits.MAX_RUNNING)
_OWN = ("ClusterId", "ProcId", "JobStatus", waits.CALL, waits.SENDER)
_IS_CLOSED = f"{waits.READY} =?= false"


def _gate(ad: Ad) -> Gate:
    return Gate.CLOSED if ad.get(waits.READY) is False else Gate.OPEN


def _as_trouble(words: str) -> dict[str, str]:
    return {waits.TROUBLE: native.string(one_line(words).replace("\\", "/"))}


def _jobs(children: Sequence[Child]) -> list[str]:
    return [ids.without_schedd(child.record.native_id) for child in children]


class CondorGates(Gates):
    def __init__(self, tools: CondorTools, workdir: Workdir, clock: Clock, post: Mapping[str, Any]) -> None:
        self._tools = tools
        self._clock = clock
        self._schedd: str | None = post["schedd"]
        self._folder = waits.folder_of(workdir, self._schedd, spooled=post["spooled"])
        self._owner: str = post["owner"]
        self._children = waits.children_of(self._folder.key, self._owner)
        self._cluster: str = post["arguments"][0]
        self._job = f"{self._cluster}.0"
        self._watchers = waits.watchers_of(self._folder.key, self._owner)
        self._this = f"ClusterId == {self._cluster} && {self._watchers}"
        self.sees_work_directory = not post["spooled"]
        self._parents_files = ParentsFiles(workdir)
        self._known: set[str] = set()
        #: As of the last listing, with the time at which it was new.
        self._call: tuple[str | None, float] = (None, clock.monotonic())
        self._expects_children = False
        self._next_look_at_call = 0.0

    def _edit(self, constraint: str, attributes: Mapping[str, str]) -> str | None:
        return self._tools.edit_where(self._schedd, constraint, attributes)

    def begin(self) -> None:
        if complaint := self._edit(self._this, {waits.AT_WORK: "true"}):
            raise Unreachable(complaint)
        found = self._tools.queued_where(self._schedd, self._watchers, (*_OWN, waits.AT_WORK))
        others = [ad for job, ad in found.items() if job != self._job]
        self.is_dismissed = any(ad["ClusterId"] > int(self._cluster) and ad.get(waits.AT_WORK) for ad in others)
        if not self.is_dismissed and any(ad["ClusterId"] < int(self._cluster) for ad in others):
            if any(ad.get(waits.SENDER) for ad in others):  # they expected children
                self._edit(self._this, {waits.SENDER: f'"{waits.SEVERAL}"'})
            self._replace(f"{self._watchers} && ClusterId < {self._cluster}")
        self.report(None, ())

    def _replace(self, elders: str) -> None:
        self._edit(f"{elders} && {upgrade.IS_OUTDATED_WATCHER}", upgrade.SPARING_CHILDREN)
        self._tools.try_where("delete", self._schedd, f"{elders} && {upgrade.SPARES_CHILDREN}")
        if self._tools.queued_where(self._schedd, elders, _GATE):
            raise Unreachable("an earlier watcher could not be removed")
        self._tools.try_where("release", self._schedd, f"{self._children} && {upgrade.IS_HELD_TO_WAKE_UP}")

    def news(self) -> Sequence[str] | None:
        if self.sees_work_directory:
            return self._folder.take_news()
        if self._clock.monotonic() < self._next_look_at_call:
            return None
        self._next_look_at_call = self._clock.monotonic() + _SECONDS_BETWEEN_CALLS
        return None if self._own_ad().get(waits.CALL) == self._call[0] else ()

    def _own_ad(self) -> Ad:
        return self._own_among(self._tools.queued(self._schedd, [self._job], _OWN))

    def _own_among(self, listed: dict[str, Ad]) -> Ad:
        if self._job not in listed:
            raise Unreachable("condor_q left out the watcher itself, so its answer cannot be trusted")
        return listed.pop(self._job)

    def new_children(self) -> list[Child]:
        wanted = f"({_IS_CLOSED} || {waits.THROTTLE} =!= undefined)"
        constraint = f"({self._this}) || ({self._children} && {waits.LIVE} && {wanted})"
        # The call is read first: children that were in before it was made are then sure to be listed.
        own = self._own_ad()
        listed = self._tools.queued_where(self._schedd, constraint, _GATE[:3])
        self._own_among(listed)
        new = [job for job in listed if job not in self._known]
        found = self._tools.queued_where(self._schedd, self._around(new), _CHILD) if new else {}
        if new:
            self._own_among(found)
        self._known = set(listed)
        if own.get(waits.CALL) != self._call[0]:
            self._call = (own.get(waits.CALL), self._clock.monotonic())
        self._expects_children = bool(own.get(waits.SENDER))
        return [self._child(job, found[job]) for job in sorted(new, key=ids.numbers) if job in found]

    def rewind(self) -> None:
        self._known.clear()

    def _around(self, jobs: Sequence[str]) -> str:
        clusters = [int(ids.cluster_of(job)) for job in jobs]
        return f"({self._this}) || ({self._children} && ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)})"

    def _child(self, job: str, ad: Ad) -> Child:
        record = ads.brief_record(ids.join(job, self._schedd), ad, self._clock.epoch())
        known = record._replace(owner=self._owner)
        conditions = waits.decode(ad.get(waits.AFTER, ""))
        return Child(known, _gate(ad), conditions, ad.get(waits.THROTTLE), ad.get(waits.MAX_RUNNING, 0))

    def open(self, children: Sequence[Child]) -> Collection[str]:
        for child in children if self.sees_work_directory else ():
            self._parents_files.hand_to(child)
        jobs = _jobs(children)
        complaints = [
            self._edit(f"{self._children} && {some}", {waits.READY: "true"}) for some in ids.exact_constraints(jobs)
        ]
        with suppress(Error):  # the negotiator also comes by itself
            waits.wake_schedd(self._tools, self._schedd, self._cluster)
        opened = self._seen(Gate.OPEN, jobs)
        if not opened and (complaint := next(filter(None, complaints), None)):
            raise Unreachable(complaint)
        return opened

    def close(self, children: Sequence[Child]) -> Collection[str]:
        for some in ids.exact_constraints(_jobs(children)):
            self._edit(f"{self._children} && {some} && JobStatus == {states.HELD}", {waits.READY: "false"})
        return self._seen(Gate.CLOSED, _jobs(children))

    def _seen(self, gate: Gate, jobs: Sequence[str]) -> list[str]:
        found = self._tools.queued(self._schedd, jobs, _GATE)
        return [ids.join(job, self._schedd) for job in jobs if job in found and _gate(found[job]) == gate]

    def cancel(self, children: Sequence[tuple[Child, str]]) -> None:
        by_reason: dict[str, list[Child]] = {}
        for child, reason in children:
            by_reason.setdefault(reason, []).append(child)
        complaints = [
            self._tools.try_where("delete", self._schedd, f"{self._children} && {some}", "-reason", reason)
            for reason, own in by_reason.items()
            for some in ids.exact_constraints(_jobs(own))
        ]
        if complaint := next(filter(None, complaints), None):
            raise Unreachable(complaint)

    def report(self, trouble: str | None, without_folder: Sequence[Child]) -> None:
        if trouble:
            self._edit(f"{self._children} && {_IS_CLOSED}", _as_trouble(passing_trouble(trouble)))
        else:
            self._edit(f"{self._children} && {waits.TROUBLE} =!= undefined", {waits.TROUBLE: "undefined"})
        for some in ids.exact_constraints(_jobs(without_folder)):
            self._edit(
                f"{self._children} && {some}", _as_trouble(folder_is_missing(without_folder[0].record.batch or ""))
            )

    def forget(self, folder: str) -> None:
        self._parents_files.forget(folder)

    def leave(self) -> bool:
        call, heard_at = self._call
        if self._expects_children and self._clock.monotonic() - heard_at < _SECONDS_TO_EXPECT_CHILDREN:
            return False
        unchanged = f"{waits.CALL} =?= {native.string(call) if call else 'undefined'}"
        return not self._edit(f"{self._this} && {unchanged}", {waits.AT_WORK: "false"})
