"""Looks after the watchers of the children that a call meets, so that none waits for one that is held or gone."""

from __future__ import annotations

import math
from collections.abc import Iterable

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Refused
from psij_ext.core.model import Record, State
from psij_ext.core.reasons import passing_trouble
from psij_ext.schedulers.htcondor.formats import ads, ids, states
from psij_ext.schedulers.htcondor.formats.ads import Ad
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher import waits
from psij_ext.store import label
from psij_ext.store.layout import Workdir

_SECONDS_BETWEEN_LOOKS = 20
#: A watcher that takes longer to get to work is in trouble.
_SECONDS_TO_START = 20
_WATCHER = (*ads.BRIEF, waits.AT_WORK, "EnteredCurrentStatus")


class WatcherCare:
    def __init__(self, tools: CondorTools, workdir: Workdir, clock: Clock) -> None:
        self._tools = tools
        self._workdir = workdir
        self._clock = clock
        #: By schedd and key: when it was last looked at, and its trouble.
        self._seen: dict[tuple[str | None, str], tuple[float, str | None]] = {}
        #: Those that were left held or gone, as the children that were met are held too.
        self._left_unmended: set[tuple[str | None, str]] = set()

    def attend(self, schedd: str | None, found: Iterable[Ad]) -> None:
        """Mends what it can, and writes what is left into the ads of the children among these."""
        children: dict[str, list[Ad]] = {}
        for ad in filter(ads.is_gated, found):
            children.setdefault(str(ad[waits.WATCHED_BY]), []).append(ad)
        for key, own in children.items():
            is_own = self._workdir.owns(Record(ids.join("", schedd), State.UNKNOWN, owner=own[0].get("Owner")))
            if is_own and (trouble := self._trouble(schedd, key, own)):
                for ad in own:
                    ad[waits.TROUBLE] = trouble

    def free(self) -> None:
        """After a release or a delete. A watcher with no children leaves by itself."""
        while self._left_unmended:
            schedd, key = self._left_unmended.pop()
            self._mend(schedd, key, may_release=True)

    def _trouble(self, schedd: str | None, key: str, children: list[Ad]) -> str | None:
        may_release = any(ad["JobStatus"] != states.HELD for ad in children)
        seen_at, trouble = self._seen.get((schedd, key), (-math.inf, None))
        is_stale = self._clock.monotonic() - seen_at >= _SECONDS_BETWEEN_LOOKS
        if is_stale or (may_release and (schedd, key) in self._left_unmended):
            trouble = self._mend(schedd, key, may_release=may_release)
        return trouble

    def _mend(self, schedd: str | None, key: str, *, may_release: bool) -> str | None:
        self._left_unmended.discard((schedd, key))
        try:
            trouble = self._look(schedd, key, may_release)
        except Error as error:
            trouble = passing_trouble(f"it is not at work, and could not be started: {error}")
        self._seen[schedd, key] = (self._clock.monotonic(), trouble)
        return trouble

    def _look(self, schedd: str | None, key: str, may_release: bool) -> str | None:
        owner = self._workdir.owner_at(ids.join("", schedd))
        found = self._tools.queued_where(schedd, waits.watchers_of(key, owner), _WATCHER)
        if not (may_release or any(ad["JobStatus"] != states.HELD for ad in found.values())):
            self._left_unmended.add((schedd, key))
            return f"it is {'held too' if found else 'gone'}. `psij-ext release` of this job sets it going again."
        if not found:
            return self._send_again(schedd, key, owner)
        job, ad = max(found.items(), key=lambda pair: (pair[1]["JobStatus"] == states.RUNNING, pair[1]["ClusterId"]))
        if ad["JobStatus"] == states.HELD and ad.get("HoldReasonCode") != states.SPOOLING:
            is_released = self._tools.act("release", schedd, [ids.cluster_of(job)]).get(job) == "1"
            if is_released:
                return f"it was held, and has been released: {ad.get('HoldReason')}"
            return self._send_again(schedd, key, owner)
        if self._clock.epoch() - (ads.integer(ad, "EnteredCurrentStatus") or 0) < _SECONDS_TO_START:
            return None
        if ad["JobStatus"] == states.HELD:  # its submitter died as it sent the program
            return self._send_again(schedd, key, owner)
        if ad["JobStatus"] == states.IDLE:
            waits.wake_schedd(self._tools, schedd, ad["ClusterId"])
            return f"the schedd has yet to start it. `condor_q -better-analyze {job}` may tell why."
        if ad.get(waits.AT_WORK) is False:
            return f"it does not get to work. See the file watchers/{key}/log in the work directory."
        return None

    def _send_again(self, schedd: str | None, key: str, owner: str) -> str | None:
        waiting = f"{waits.children_of(key, owner)} && {waits.READY} =?= false && {waits.LIVE}"
        children = self._tools.queued_where(schedd, waiting, (*ads.BRIEF, "PsijBatch"))
        if not children:
            return None  # they have just been let run
        job, child = next(iter(children.items()))
        site = self._workdir.of_batch(label.unescape(child.get("PsijBatch", ""))).site_folder
        path = f"{site}/watchers/{key}/{waits.SUBMIT_FILE}"
        if not (text := self._workdir.read(path)):
            raise Refused(
                f"{path} is missing here; run `psij-ext get_info {ids.join(job, schedd)}` on a host that has it"
            )
        self._tools.submit(schedd, path, 2 if waits.AT_WORK in text else 1, spool=True)
        return "it had stopped, and has been sent again. If that recurs, `condor_history -long` tells why."
