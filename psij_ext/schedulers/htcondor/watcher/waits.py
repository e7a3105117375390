"""What the ads of children and of their watcher say. It is all in the queue, as they may share no disk with us.

A child's gate is a term of its requirements, which no `condor_release` can open.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Callable

from psij_ext.core.reasons import why_gated
from psij_ext.schedulers.htcondor.formats import ids, native, states
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.store.layout import Workdir
from psij_ext.store.watcher_folder import WatcherFolder

if TYPE_CHECKING:
    from psij_ext.core.request import Request

#: In a watcher's folder: the one from which a reader can send it again.
SUBMIT_FILE = "watcher.sub"

# In a child's ad.
READY = "PsijReady"
WATCHED_BY = "PsijWatchedBy"
AFTER = "PsijAfter"
THROTTLE, MAX_RUNNING = "PsijThrottle", "PsijMaxRunning"
WHY_GATED, TROUBLE = "PsijWhyGated", "PsijTrouble"

# In a watcher's ad.
WATCHES = "PsijWatches"
#: Submitters set it anew before and after they send children. The watcher leaves only if it is as last seen.
CALL = "PsijCall"
#: Names a submit that is sending children, and is otherwise empty. The watcher stays for it, as the submit may die.
SENDER = "PsijSender"
#: Stands there once two submits have overlapped, so that neither can speak for the other.
SEVERAL = "several"
#: The watcher sets it to true once it is at work, and to false before it leaves.
AT_WORK = "PsijAtWork"

#: Seconds for which a slot is kept after a job, so that the next one need not wait for the negotiator.
KEEP_CLAIM_IDLE = 20
LIVE = f"JobStatus != {states.REMOVED} && JobStatus != {states.COMPLETED}"


class Calls:
    """What one submit has told its watchers."""

    def __init__(self) -> None:
        self.sender = os.urandom(8).hex()
        #: By a watcher's key: when it last heard that children are on their way, if it still expects them.
        self.heard_at: dict[str, float] = {}
        #: By the same key: the hand-over that a later batch was to make.
        self.put_off: dict[str, Callable[[], None]] = {}


def folder_of(workdir: Workdir, schedd: str | None, *, spooled: bool) -> WatcherFolder:
    return WatcherFolder(workdir.host, workdir.site_folder, f"{schedd or ''} {spooled}")


def children_of(key: str, owner: str) -> str:
    return f"{WATCHED_BY} =?= {native.string(key)} && Owner =?= {native.string(owner)}"


def watchers_of(key: str, owner: str) -> str:
    return f"{WATCHES} =?= {native.string(key)} && Owner =?= {native.string(owner)} && {LIVE}"


def wake_schedd(tools: CondorTools, schedd: str | None, cluster: object) -> None:
    """A change of an ad starts nothing, and a release is the one way to wake the negotiator that every pool allows.

    So the watcher's cluster has a second job, which never runs, and is there to be held and released.
    """
    bell = f"ClusterId == {cluster} && ProcId == 1 && PsijWatcher =?= true"
    tools.try_where("hold", schedd, bell, "-reason", "psij-ext is waking the negotiator")
    if tools.try_where("release", schedd, bell):  # a rule of the site's has removed it, or limits its releases
        tools.reschedule(schedd)


def attributes(request: Request, after: str, key: str, throttle: str | None) -> dict[str, str]:
    """Of a child, as ClassAd expressions. `after` has its conditions, encoded."""
    found = {WATCHED_BY: f'"{key}"', AFTER: f'"{after}"'}
    if request.max_running:
        found[THROTTLE], found[MAX_RUNNING] = f'"{throttle}"', str(request.max_running)
        found[WHY_GATED] = f'"{why_gated(bool(request.dependencies), request.max_running)}"'
    return found


def encode(conditions: tuple[tuple[str, str], ...]) -> str:
    """As `after_ok:12.0:99+after_any:13.0:0@schedd`: the first job of a run, and the last one's ProcId."""
    words = []
    for kind in dict.fromkeys(kind for kind, _ in conditions):
        parents = [parent for own, parent in conditions if own == kind]
        words += [f"{kind}:{parent}" for parent in parents if parent[0] == "#"]  # in a dry run
        for schedd, jobs in ids.by_schedd(parent for parent in parents if parent[0] != "#").items():
            words += [ids.join(f"{kind}:{cluster}.{first}:{last}", schedd) for cluster, first, last in ids.runs(jobs)]
    return "+".join(words)


@lru_cache(4)  # the members of an array share theirs
def decode(text: str) -> tuple[tuple[str, str], ...]:
    return tuple(condition for word in text.split("+") if word for condition in _spelt_out(word))


def _spelt_out(word: str) -> Iterable[tuple[str, str]]:
    run, _, schedd = word.partition("@")
    kind, first, last = run.split(":")
    for proc in range(ids.proc_of(first), int(last) + 1):
        yield kind, ids.join(f"{ids.cluster_of(first)}.{proc}", schedd)
