"""HTCondor's part of the watcher."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from psij_ext.clock import Clock
from psij_ext.errors import Unreachable
from psij_ext.model import State
from psij_ext.schedulers.gates import CLOSED, OPEN, OPENING, Child, Gates
from psij_ext.schedulers.htcondor import ads, ids, native, states, waits
from psij_ext.schedulers.htcondor.ads import Ad
from psij_ext.schedulers.htcondor.parents_files import ParentsFiles
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.text import one_line
from psij_ext.workdir.layout import Workdir

#: With no shared disk, the watcher's own ad is the only news.
_SECONDS_BETWEEN_CALLS = 4
_SECONDS_TO_EXPECT_CHILDREN = 120
_GATE = ("ClusterId", "ProcId", "JobStatus", "HoldReasonSubCode", waits.READY)
_CHILD = (*_GATE, "QDate", "PsijBatch", waits.WATCHED_BY, waits.AFTER, waits.THROTTLE, waits.MAX_RUNNING)
_OWN = ("ClusterId", "ProcId", "JobStatus", waits.CALL, waits.SENDER, waits.ARMED)
_IS_CLOSED = f"{waits.READY} =?= false"
_IS_HELD_BY_US = f"JobStatus == {states.HELD} && HoldReasonSubCode =?= {states.WAKE_UP_SUBCODE}"
_DISARM = {waits.ARMED: native.string(waits.DISARMED)}


def _gate(ad: Ad) -> str:
    if ad["JobStatus"] == states.HELD and ad.get("HoldReasonSubCode") == states.WAKE_UP_SUBCODE:
        return OPENING
    return CLOSED if ad.get(waits.READY) is False else OPEN


def _jobs(children: Sequence[Child]) -> list[str]:
    return [ids.without_schedd(child.record.native_id) for child in children]


class CondorGates(Gates):
    def __init__(self, tools: CondorTools, workdir: Workdir, clock: Clock, post: Mapping[str, Any]) -> None:
        self._tools = tools
        self._clock = clock
        self._schedd: str | None = post["schedd"]
        self._folder = waits.folder_of(workdir, self._schedd, spooled=post["spooled"])
        self._owner = workdir.host.identity.user
        self._children = waits.children_of(self._folder.key, self._owner)
        self._job = f"{post['arguments'][0]}.0"
        watchers = waits.watchers_of(self._folder.key, self._owner)
        self._this = f"ClusterId == {post['arguments'][0]} && {watchers}"
        self._others = f"ClusterId != {post['arguments'][0]} && {watchers} && {waits.LIVE}"
        self.sees_work_directory = not post["spooled"]
        spare_lock = f"/tmp/psij-ext-watcher-{os.getuid()}-{self._folder.key}"
        self.lock_path = f"{self._folder.path}/lock" if self.sees_work_directory else spare_lock
        self._parents_files = ParentsFiles(workdir)
        self._known_clusters: set[int] = set()
        #: As of the last listing, with the time at which it was new.
        self._call: tuple[str | None, float] = (None, clock.monotonic())
        self._expects_children = False
        self._next_look_at_call = 0.0
        self._is_armed = True

    def _edit(self, constraint: str, attributes: Mapping[str, str]) -> str | None:
        return self._tools.edit_where(self._schedd, constraint, attributes)

    def begin(self) -> None:
        # With no owner, the rule would reach the jobs of a user who has copied the key.
        rule = native.string(f"{self._children} && {_IS_CLOSED}")
        if complaint := self._edit(self._this, {waits.ARMED: rule}):
            raise Unreachable(complaint)
        self._relieve_others()

    def _relieve_others(self) -> None:
        """A watcher that was replaced while it was down would fail on the lock, and at last take the children along."""
        found_none = self._edit(f"{self._others} && {waits.IS_ARMED}", _DISARM)
        if not found_none:
            self._edit(self._this, {waits.SENDER: f'"{waits.SEVERAL}"'})  # they may have expected children
            self._tools.try_where("delete", self._schedd, f'{self._others} && {waits.ARMED} =?= "{waits.DISARMED}"')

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
        wanted = f"({_IS_CLOSED} || {waits.THROTTLE} =!= undefined || ({_IS_HELD_BY_US}))"
        constraint = f"({self._this}) || ({self._children} && {waits.LIVE} && {wanted})"
        # The call is read first: children that were in before it was made are then sure to be listed.
        own = self._own_ad()
        listed = self._tools.queued_where(self._schedd, constraint, _GATE[:3])
        self._own_among(listed)
        self._is_armed = own.get(waits.ARMED) != waits.DISARMED
        new = [job for job, ad in listed.items() if self._is_armed and ad["ClusterId"] not in self._known_clusters]
        found = self._tools.queued_where(self._schedd, self._around(new), _CHILD) if new else {}
        if new:
            self._own_among(found)
        self._known_clusters = {ad["ClusterId"] for ad in listed.values()}
        if own.get(waits.CALL) != self._call[0]:
            self._call = (own.get(waits.CALL), self._clock.monotonic())
        self._expects_children = bool(own.get(waits.SENDER))
        return [self._child(job, found[job]) for job in sorted(new, key=ids.numbers) if job in found]

    def _around(self, jobs: Sequence[str]) -> str:
        clusters = [int(ids.cluster_of(job)) for job in jobs]
        return f"({self._this}) || ({self._children} && ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)})"

    def _child(self, job: str, ad: Ad) -> Child:
        record = ads.brief_record(ids.join(job, self._schedd), ad, self._clock.epoch())
        known = record._replace(current_state=State.UNKNOWN, reason=None, owner=self._owner)
        conditions = waits.decode(ad.get(waits.AFTER, ""))
        return Child(known, _gate(ad), conditions, ad.get(waits.THROTTLE), ad.get(waits.MAX_RUNNING, 0))

    def open(self, children: Sequence[Child]) -> Collection[str]:
        """A change of an ad wakes nothing, so one of the jobs is held first and released afterwards."""
        for child in children if self.sees_work_directory else ():
            self._parents_files.hand_to(child)
        jobs = _jobs(children)
        idle = [ids.without_schedd(c.record.native_id) for c in children if c.record.current_state != State.HELD]
        reason = ("-reason", states.WAKE_UP_REASON, "-subcode", str(states.WAKE_UP_SUBCODE))
        for first in ids.exact_constraints(idle[:1]):
            self._tools.act_where(
                "hold", self._schedd, f"{first} && JobStatus == {states.IDLE} && {_IS_CLOSED}", *reason
            )
        complaints = [
            self._edit(f"{self._children} && {some}", {waits.READY: "true"}) for some in ids.exact_constraints(jobs)
        ]
        complaints.append(self._tools.try_where("release", self._schedd, f"{self._children} && {_IS_HELD_BY_US}"))
        opened = self._seen(OPEN, jobs)
        if not opened and (complaint := next(filter(None, complaints), None)):
            raise Unreachable(complaint)
        return opened

    def close(self, children: Sequence[Child]) -> Collection[str]:
        for some in ids.exact_constraints(_jobs(children)):
            self._edit(f"{self._children} && {some} && JobStatus == {states.HELD}", {waits.READY: "false"})
        return self._seen(CLOSED, _jobs(children))

    def _seen(self, gate: str, jobs: Sequence[str]) -> list[str]:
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

    def report(self, trouble: str | None) -> None:
        if trouble:
            words = native.string(one_line(trouble).replace("\\", "/"))
            self._edit(f"{self._children} && ({_IS_CLOSED} || ({_IS_HELD_BY_US}))", {waits.TROUBLE: words})
        else:
            self._edit(f"{self._children} && {waits.TROUBLE} =!= undefined", {waits.TROUBLE: "undefined"})

    def forget(self, folder: str) -> None:
        self._parents_files.forget(folder)

    def leave(self) -> bool:
        call, heard_at = self._call
        if not self._is_armed:
            return True
        if self._expects_children and self._clock.monotonic() - heard_at < _SECONDS_TO_EXPECT_CHILDREN:
            return False
        unchanged = f"{waits.CALL} =?= {native.string(call) if call else 'undefined'}"
        return not self._edit(f"{self._this} && {unchanged}", _DISARM)
