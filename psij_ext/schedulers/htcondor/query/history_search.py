"""Finds ended jobs in the history, each time in the way that makes condor_history read least."""

from __future__ import annotations

import marshal
import zlib
from collections.abc import Sequence
from typing import Callable

from psij_ext.core.errors import Unreachable
from psij_ext.core.lazy import cached_property
from psij_ext.core.text import chunks
from psij_ext.schedulers.htcondor.formats import ads, ids
from psij_ext.schedulers.htcondor.formats.ads import Ad
from psij_ext.schedulers.htcondor.tools import USUAL_CAPS, CondorTools, back_to

NO_HISTORY = "the schedd keeps no history (HISTORY), or gives it to no other machine (HISTORY_HELPER_MAX_CONCURRENCY)"

_IDS_PER_QUERY = 500
#: The default of later releases, which no history reaches.
_NO_CAP = 2_000_000_000
#: So many records are parsed in about a tenth of a second.
_FEW_RECORDS = 1000


class ReadAhead:
    """The ads of many jobs that will be wanted in portions. One pass finds them, when the first are wanted."""

    def __init__(self, tools: CondorTools, schedd: str | None, jobs: Sequence[str]) -> None:
        self._tools, self._schedd, self._jobs = tools, schedd, jobs
        #: Ads are much alike, so each is kept compressed against the first.
        self._first = b""

    @cached_property
    def _packed(self) -> dict[str, bytes]:
        packed: dict[str, bytes] = {}

        def keep(job: str, ad: Ad) -> None:
            self._first = self._first or marshal.dumps(ad)
            packer = zlib.compressobj(1, memLevel=4, zdict=self._first)
            packed.setdefault(job, packer.compress(marshal.dumps(ad)) + packer.flush())

        # The history can have only an earlier holder of an id that is still in the queue.
        queued = set(self._tools.queued(self._schedd, self._jobs, ("ClusterId", "ProcId", "JobStatus")))
        if gone := [job for job in self._jobs if job not in queued]:
            _scan(self._tools, self._schedd, gone, keep)
        return packed

    def of(self, jobs: Sequence[str]) -> dict[str, Ad]:
        packed = ((job, self._packed[job]) for job in jobs if job in self._packed)
        return {job: marshal.loads(zlib.decompressobj(zdict=self._first).decompress(ad)) for job, ad in packed}


def ended(tools: CondorTools, schedd: str | None, jobs: Sequence[str], ahead: ReadAhead | None = None) -> dict[str, Ad]:
    """These jobs or clusters, and maybe others. One that was not read ahead may have ended since."""
    found = ahead.of(jobs) if ahead and len(jobs) > _IDS_PER_QUERY else {}
    jobs = [job for job in jobs if job not in found]
    if len(jobs) > _IDS_PER_QUERY:
        count = _scan(tools, schedd, jobs, found.setdefault)
        jobs = [job for job in jobs if job not in found]
        if not (jobs and (schedd or (count >= USUAL_CAPS[0] and tools.default_schedd_is_named()))):
            return found
    for some in chunks(jobs, _IDS_PER_QUERY):
        while some:
            listed = tools.history(schedd, ids.history_selection(some))
            found.update(ads.from_history(listed))
            # An id that was used twice takes up two of the matches that were asked for.
            left = [job for job in some if job not in found]
            some = left if len(listed) >= len(some) > len(left) and all("." in job for job in some) else []
    return found


def _scan(tools: CondorTools, schedd: str | None, jobs: Sequence[str], take: Callable[[str, Ad], object]) -> int:
    """One pass from the newest, which stops once all are found. Gives the number of records that came."""
    wanted, count = set(jobs), 0
    for ad in tools.history_as_it_comes(schedd, ids.wide_history_selection(jobs)):
        job, count = ads.job_of(ad), count + 1
        if job and (job in wanted or ids.cluster_of(job) in wanted):
            take(job, ad)
            wanted.discard(job)
        if not wanted:
            break
    if not count:
        tools.history(schedd, ids.history_selection(jobs[:1]))  # which tells an empty answer from a complaint
    return count


def queued_or_ended(tools: CondorTools, schedd: str | None, job: str) -> Ad | None:
    return tools.queued(schedd, [job], ads.FULL).get(job) or ended(tools, schedd, [job]).get(job)


def ended_where(tools: CondorTools, schedd: str | None, constraint: str, since: int) -> dict[str, Ad]:
    """The scan is bounded, as a constraint makes the tool parse every record."""
    bounds = [*back_to(since), "-scanlimit", "10000"]
    return ads.from_history(tools.history(schedd, ["-constraint", constraint, *bounds]))


def ended_since(
    tools: CondorTools,
    schedd: str | None,
    owner: str | None,
    since: int | None,
    *,
    submitted_by: int | None = None,
    most: int = 0,
) -> dict[str, Ad]:
    """The owner's jobs that ended since then, and maybe others; with `most`, only that many of the last to end.

    With a bare name the tool skips other users' records, 15 times as fast, but then only one of the owner's own can
    stop it. So a name serves where the span has many records of others, and a constraint anywhere else.
    """
    terms = [f'Owner =?= "{owner}"'] if owner else []
    terms += [] if submitted_by is None else [f"QDate <= {submitted_by}"]
    selection = ["-constraint", " && ".join(terms)] if terms else []
    name = owner if owner and not owner[0].isdigit() and submitted_by is None else None
    if name and not (since and _has_little_of_others(tools, schedd, name, since)):
        selection = [name]
    limit = ["-match", str(most)] if most else []
    return ads.from_history(tools.history(schedd, [*selection, *back_to(since), *limit]))


def _has_little_of_others(tools: CondorTools, schedd: str | None, owner: str, since: int) -> bool:
    """Going by the newest records of the span."""
    try:
        owners = tools.history_owners(schedd, since, _FEW_RECORDS)
    except Unreachable:
        return True  # either way gives the same records
    return len(owners) < _FEW_RECORDS or owners.count(owner) > _FEW_RECORDS / 10


def why_cut_short(tools: CondorTools, schedd: str | None, since: int | None, *, found_any: bool) -> str | None:
    """A schedd that is asked by name stops at its cap without a word, and counts the records of all users."""
    if not (found_any or tools.has_history(schedd)):
        return NO_HISTORY
    if not (schedd or tools.default_schedd_is_named()):
        return None
    caps = tools.history_caps(schedd)
    owners = tools.history_owners(schedd, since, 1 if caps[-1] >= _NO_CAP else caps[-1])
    if len(owners) in caps:
        return f"the schedd reads only its last {len(owners)} records (HISTORY_HELPER_MAX_HISTORY)"
    return None
