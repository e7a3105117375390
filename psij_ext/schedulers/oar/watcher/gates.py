"""OAR's part of the watcher."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, StorageError, Unreachable
from psij_ext.core.model import Action, Cause, Gate, Origin, Outcome
from psij_ext.core.text import chunks, one_line
from psij_ext.schedulers.base.gates import Child, Gates
from psij_ext.schedulers.base.submitter import Submitter
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.query.resubmissions import Resubmissions
from psij_ext.schedulers.oar.tools import OarTools
from psij_ext.schedulers.oar.watcher.relay import Relay
from psij_ext.store import upgrade, waits
from psij_ext.store.batch import StoredBatch
from psij_ext.store.label import plain_name
from psij_ext.store.layout import MANIFEST, NOTES, Workdir
from psij_ext.store.watcher_folder import PROGRAM, WatcherFolder

#: A batch with no receipt is looked for in the queue after this long, and given up after that long.
_SECONDS_TO_SEND, _SECONDS_TO_EXPECT = 10, 120
#: OAR 2 leaves 5 s between two passes by default, and then sleeps for 10 s unless something wakes it.
#: It counts in whole seconds, from a moment that we know only roughly.
_WAKE_AFTER = (4, 5, 6)
_MOST_SECONDS_EARLY = 0.25
_IDS_PER_CALL = 1000
_PAUSE_WITHOUT_FOLDER = 20
#: For a held job whose deletion the server has yet to act on. If it were resumed, it could run first.
_LEAVING = "leaving"
#: The name and the limit for a batch whose announcement does not say. It may share the places of any other.
_UNKNOWN_THROTTLE = ("*", 0)


class OarGates(Gates):
    def __init__(
        self,
        tools: OarTools,
        resubmissions: Resubmissions,
        submitter: Submitter[Any],
        workdir: Workdir,
        clock: Clock,
        arguments: Sequence[str],
    ) -> None:
        """`arguments` has the job whose watcher it is to take over from, if it is a relay."""
        self._tools = tools
        self._resubmissions = resubmissions
        self._submitter = submitter
        self._workdir = workdir
        self._host = workdir.host
        self._clock = clock
        self._folder = WatcherFolder(workdir.host, workdir.site_folder)
        self._announced = f"{self._folder.path}/{waits.ANNOUNCED}"
        self._at_work = f"{self._folder.path}/{waits.AT_WORK}"
        self._program = f"{self._folder.path}/{PROGRAM}"
        self._relay = Relay(tools, self._program, self._host.environment(), clock, arguments)
        self._name = f"{os.getpid()}@{plain_name(self._host.identity.hostname)}@{self._relay.own_job}"
        #: Keeps a heartbeat from bringing back a name that is no longer there.
        self._at_work_lock = threading.Lock()
        self._known: set[str] = set()
        #: By mark: since when a batch has been announced, with no jobs to be found.
        self._expected: dict[str, float] = {}
        self._has_listed = False
        self._trouble = ""
        self._wake_times: set[int] = set()
        self._seconds_to_wake = 0.0

    def begin(self) -> None:
        if self._host.sizes([self._program])[0] < 0:
            self.is_dismissed = not self._may_be_needed()
            raise StorageError(f"{self._program} is missing")
        if self._relay.is_needless(self._holder().rpartition("@")[2]):
            self.is_dismissed = True
        else:
            try:
                self._relay.book()
            except Error as error:  # for its submitter to tell
                self._trouble = one_line(str(error))
            self._write_name()

    def _may_be_needed(self) -> bool:
        """For when the disk went away before it had read what waits."""
        self._clock.sleep(_PAUSE_WITHOUT_FOLDER)
        jobs = self._tools.unfinished(self._host.identity.user).values()
        held = filter(None, (parse.origin_and_label(job) for job in jobs if job["state"] == "Hold"))
        return any(os.path.dirname(origin.batch) == self._workdir.batches for origin, _ in held)

    def _write_name(self) -> None:
        self._workdir.write(self._folder.path, {waits.AT_WORK: f"{self._name}\n{self._trouble}"}, atomic=True)

    def _holder(self) -> str:
        return (self._workdir.read(self._at_work) or "").partition("\n")[0]

    def beat(self) -> None:
        with self._at_work_lock:
            if not self.is_dismissed and self._holder() == self._name:
                self._write_name()

    def _is_in_charge(self) -> bool:
        """If not, it still sees its own children off, unless another has them: a folder that is gone may come back."""
        with self._at_work_lock:
            holder = self._holder()
            if holder not in ("", self._name):
                self.is_dismissed = not (self._known and self._known.isdisjoint(self._host.names(self._announced)))
        if self.is_dismissed:
            self._relay.call_off(unless=holder.rpartition("@")[2])
        return holder == self._name

    def news(self) -> Sequence[str] | None:
        return self._folder.take_news() if self._is_in_charge() else None

    def new_children(self) -> list[Child]:
        marks: set[str] = set()
        if self._is_in_charge():
            marks, self._has_listed = set(self._host.names(self._announced)), True
        self._expected = {mark: self._expected.get(mark, self._clock.monotonic()) for mark in marks - self._known}
        found: dict[str, list[Child]] = {}
        failure, in_doubt = None, set()
        unfinished = cache(lambda: self._tools.unfinished(self._host.identity.user))
        for mark in sorted(self._expected):
            folder = f"{self._workdir.batches}/{mark}"
            try:
                found[mark] = self._children_of(folder, self._clock.monotonic() - self._expected[mark], unfinished)
            except Error as error:  # one batch's trouble holds up only those that share its places
                failure = error
                in_doubt.add((waits.announced_throttle(self._workdir, folder) or _UNKNOWN_THROTTLE)[0])
        found = {
            mark: own
            for mark, own in found.items()
            if own and not (own[0].throttle and in_doubt & {own[0].throttle, _UNKNOWN_THROTTLE[0]})
        }
        if failure and not found:
            raise failure
        for mark in found:
            self._known.add(mark)
            del self._expected[mark]
        children = (child for own in found.values() for child in own)
        return sorted(children, key=lambda child: int(child.record.native_id))

    def rewind(self) -> None:
        self._known.clear()
        self._has_listed = False

    def _children_of(self, folder: str, waited: float, unfinished: Callable[[], dict[str, parse.Job]]) -> list[Child]:
        plan, ids = waits.read_plan(self._workdir, folder), StoredBatch(self._workdir, folder).ids
        if plan and ids is None and waited >= _SECONDS_TO_SEND:
            if self._submitter.is_sending(folder):
                return []
            ids = self._submitter.find(folder, None)  # its submitter has died
        if not (plan and ids):
            if self._host.sizes([f"{folder}/{MANIFEST}"])[0] < 0:
                return self._unread_children(folder, unfinished())
            if waited >= _SECONDS_TO_EXPECT:
                self.forget(folder)
            return []
        gates = waits.read_gates(self._workdir, folder)
        conditions = [tuple((kind, parent) for kind, parent in own) for own in plan["conditions"]]
        children = [
            Child(
                self._workdir.known_member(native_id, Origin(folder, member)),
                gates.get(member, Gate.CLOSED),
                conditions[plan["members"][member]],
                plan["throttle"],
                plan["max_running"] or 0,
            )
            for member, native_id in enumerate(ids)
            if plan["throttle"] or gates.get(member) != Gate.OPEN
        ]
        if not children:
            self.forget(folder)
        return children

    def _unread_children(self, folder: str, unfinished: dict[str, parse.Job]) -> list[Child]:
        """From OAR's records alone. A batch with none may be one whose submit was refused."""
        jobs = {job_id: job for job_id, job in unfinished.items() if parse.is_of_batch(job, folder)}
        throttle, limit = (announced := waits.announced_throttle(self._workdir, folder)) or _UNKNOWN_THROTTLE
        if not announced and any(job["state"] != "Hold" for job in jobs.values()):
            raise StorageError(f"{folder} is missing, and its jobs may take up the places of a throttle")
        children = []
        for job_id, native_id in self._resubmissions.first_ids(jobs).items():
            found = parse.origin_and_label(jobs[job_id])
            record = self._workdir.known_member(native_id, Origin(folder, found[0].member if found else 0))
            gate = Gate.CLOSED if jobs[job_id]["state"] == "Hold" else Gate.OPENING
            children.append(Child(record, gate, (), throttle, limit, is_unread=True))
        if not children:
            self.forget(folder)
        return children

    def forget(self, folder: str) -> None:
        mark = os.path.basename(folder)
        with suppress(Error):  # it then stays known
            self._known.add(mark)
            self._host.remove([f"{self._announced}/{mark}"])
            self._known.discard(mark)
        self._expected.pop(mark, None)

    def _states(self, children: Iterable[Child]) -> dict[str, str]:
        """OAR's word for each, or _LEAVING, if the job with its id is still the child."""
        asked = {self._resubmissions.current_id(child.record.native_id): child.record for child in children}
        jobs = self._tools.jobs(asked)
        held = self._tools.with_events({job_id: job for job_id, job in jobs.items() if job["state"] == "Hold"})
        leaving = {job_id for job_id, job in held.items() if parse.is_to_be_deleted(job)}
        return {
            record.native_id: _LEAVING if job_id in leaving else jobs[job_id]["state"]
            for job_id, record in asked.items()
            if parse.is_of_batch(jobs.get(job_id, {}), record.batch or "")
        }

    def _request(self, action: Action, ids: Sequence[str]) -> None:
        outcomes: list[Outcome] = []
        for some in chunks([self._resubmissions.current_id(native_id) for native_id in ids], _IDS_PER_CALL):
            outcomes += self._tools.request(action, some).values()
        if outcomes and not any(outcome.ok for outcome in outcomes):
            raise Unreachable(outcomes[0].message)

    def open(self, children: Sequence[Child]) -> Collection[str]:
        words, to_resume = self._states(children), []
        if not self._is_in_charge() and self.is_dismissed:  # that query may have taken long
            return []
        opened: list[str] = []
        failure = None
        staying = [child for child in children if words.get(child.record.native_id, _LEAVING) != _LEAVING]
        with suppress(Unreachable):  # in case the first request did not reach the server
            self._request(Action.DELETE, [native_id for native_id, word in words.items() if word == _LEAVING])
        for folder, members in _by_folder(staying).items():
            try:
                done = self._mark_open(folder, members, words)
            except Error as error:
                failure = error
                continue
            opened += done
            to_resume += [native_id for native_id in members if native_id not in done]
        try:
            self._request(Action.RELEASE, to_resume)
        except Unreachable as error:
            failure = error
        if to_resume and self._tools.is_version_2:
            self._wake_times.update(math.floor(self._clock.epoch()) + seconds for seconds in _WAKE_AFTER)
        if failure and not opened:
            raise failure
        return opened

    def _mark_open(self, folder: str, members: Mapping[str, int], words: Mapping[str, str]) -> Collection[str]:
        """Gives the ids of those that need no oarresume."""
        gates = waits.read_gates(self._workdir, folder)
        waits.write_gates(self._workdir, folder, {m: Gate.OPENING for m in members.values() if m not in gates})
        upgrade.OwnWatcher(self._workdir, folder).let_wrappers_go()
        held = waits.held_members(self._workdir, folder)  # after the write: see children.set_hold
        done = {key: m for key, m in members.items() if words[key] != "Hold" or m in held or gates.get(m) == Gate.OPEN}
        waits.write_gates(self._workdir, folder, dict.fromkeys(done.values(), Gate.OPEN))
        return done

    def close(self, children: Sequence[Child]) -> Collection[str]:
        """If a bare oarresume comes in between, the job's wrapper waits at the closed gate."""
        words = self._states(children)
        held = [child for child in children if words.get(child.record.native_id) == "Hold"]
        for folder, members in _by_folder(held).items():
            waits.set_holds(self._workdir, folder, members.values(), held=True)
            waits.write_gates(self._workdir, folder, dict.fromkeys(members.values(), Gate.CLOSED))
        return [child.record.native_id for child in held]

    def cancel(self, children: Sequence[tuple[Child, str]]) -> None:
        words = self._states(child for child, _ in children)
        reasons = {child.record.native_id: reason for child, reason in children}
        live = [child for child, _ in children if words.get(child.record.native_id, "Error") not in parse.FINAL_WORDS]
        for folder, members in _by_folder(live).items():
            with suppress(Error):  # without its note, the child is still cancelled
                self._note(folder, {native_id: reasons[native_id] for native_id in members})
        self._request(Action.DELETE, [child.record.native_id for child in live])

    def _note(self, folder: str, reasons: Mapping[str, str]) -> None:
        """OAR keeps no reason for a deletion, so a folder that was deleted is made again to hold it."""
        lines = "".join(f"id:{native_id} [{Cause.DEPENDENCY}] {reason}\n" for native_id, reason in reasons.items())
        self._host.append({f"{folder}/{NOTES}": lines}, create=True)

    def report(self, trouble: str | None, without_folder: Sequence[Child]) -> None:
        """Readers see for themselves that a folder is missing."""
        self._trouble = one_line(trouble or "")
        self.beat()

    def follow_up(self) -> None:
        # The command is started so that it reaches the server just as the second begins.
        if self._wake_times and (pause := min(self._wake_times) - self._seconds_to_wake - self._clock.epoch()) < 0.3:
            self._clock.sleep(max(0, pause))
            started = self._clock.epoch()
            self._wake_times = {moment for moment in self._wake_times if moment > started + self._seconds_to_wake + 0.5}
            self._tools.wake_server()
            self._seconds_to_wake = min(self._clock.epoch() - started, _MOST_SECONDS_EARLY)
        if self._relay.book():
            self.report(None, ())

    def leave(self) -> bool:
        if self._is_in_charge():
            if self._expected:
                return False
            try:
                with self._at_work_lock:
                    self._host.remove([self._at_work])
            except Error:
                return True  # on a disk that cannot be written, nobody can announce a batch either
            if not self._has_seen_all():
                self._write_name()
                return False
        elif not self._has_listed and self._may_be_needed():
            return False
        self._relay.call_off()
        return True

    def _has_seen_all(self) -> bool:
        with suppress(Error):
            return self._known.issuperset(self._host.names(self._announced))
        return False


def _by_folder(children: Iterable[Child]) -> dict[str, dict[str, int]]:
    """For each batch, the members by id."""
    groups: dict[str, dict[str, int]] = {}
    for child in children:
        if origin := child.record.origin:
            groups.setdefault(origin.batch, {})[child.record.native_id] = origin.member
    return groups
