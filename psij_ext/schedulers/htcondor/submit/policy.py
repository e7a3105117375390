"""When a job may start, and when it is given up. The schedd enforces all of this, with no client running."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from psij_ext.core.request import Request
from psij_ext.schedulers.htcondor.formats import native, states

_EVICTED = f"JobStatus == {states.IDLE} && NumJobStarts > 0"
#: Seconds from now. Several, as a rule may release a job only within some span.
_LOOKS_AHEAD = (60, 600, 3600, 7 * 86400)
_CLOCK = re.compile(r"(?i)\btime\(\s*\)|\b(?:MY\.)?CurrentTime\b")
#: A broken image fails on every node. Without one the fault is more likely a node's, and another may do.
_MOST_FAILED_STARTS_IN_IMAGE, _MOST_FAILED_STARTS = 10, 100
_NEVER_RAN = "isUndefined(ResidentSetSize) && isUndefined(ActivationExecutionDuration) && NumJobCompletions =?= 0"


def has_checkpoints(commands: Mapping[str, str]) -> bool:
    """The schedd may hold the only copy of one, and deletes it with the job."""
    is_spooled_at_eviction = commands.get("when_to_transfer_output", "").upper() == "ON_EXIT_OR_EVICT"
    return is_spooled_at_eviction or "checkpoint_exit_code" in commands or "+SuccessCheckpointExitCode" in commands


def _later(rule: str) -> str:
    """True if the rule will be true at a later time, should nothing else change."""
    shifted = dict.fromkeys(_CLOCK.sub(f"(time() + {seconds})", rule) for seconds in _LOOKS_AHEAD)
    return " || ".join(f"({form}) =?= true" for form in shifted)


@lru_cache(16)
def _held_for_good(grace: float, may_rerun: bool, own_release: str | None, site_releases: tuple[str, ...]) -> str:
    harmless = " && ".join(f"HoldReasonCode =!= {code}" for code in states.HARMLESS_HOLDS)
    endings = [f"HoldReasonCode =?= {code}" for code in states.TIME_LIMIT_HOLDS]
    if not may_rerun:
        endings.append(f"HoldReasonSubCode =?= {states.NO_RERUN_SUBCODE}")
    retries = [_later(own_release)] if own_release else []
    # Through eval, so that a rule of the site's that does not parse cannot stop every submit.
    retries += [f"eval({native.string(_later(rule))}) =?= true" for rule in site_releases if "$(" not in rule]
    overdue = f"time() - EnteredCurrentStatus >= {math.ceil(grace)}"
    endings.append(f"({overdue} && !({' || '.join(retries)}))" if retries else overdue)
    return f"(JobStatus == {states.HELD} && {harmless} && ({' || '.join(endings)}))"


@lru_cache(4)
def _restart_loop(in_image: bool) -> tuple[str, str]:
    """HTCondor starts a job again for ever if its node cannot launch it. Gives the test for that, and the reason."""
    limit = _MOST_FAILED_STARTS_IN_IMAGE if in_image else _MOST_FAILED_STARTS
    looping = f"(NumShadowStarts ?: 0) - (NumHolds ?: 0) >= {limit} && {_NEVER_RAN}"
    return looping, f'strcat("{states.NEVER_STARTED} in {limit} tries. ", VacateReason ?: "")'


def _any_of(*terms: str) -> str:
    return " || ".join(filter(None, terms))


def commands(
    request: Request, own: dict[str, str], hold_grace: float, site_releases: tuple[str, ...], in_image: bool
) -> dict[str, str]:
    """Takes those of the user's commands out of `own` that it joins with these."""
    looping, why_given_up = _restart_loop(in_image)
    needs = [own.pop("requirements", ""), "PsijLooping =!= true"]
    if request.exclusive_node_use:
        needs.append(f"TARGET.Cpus == TARGET.TotalCpus && TARGET.TotalCpus >= {request.cores_per_node}")
    if request.start_time:
        needs.append("time() >= PsijNotBefore")  # a deferral_time that is past would wait for ever
    if request.is_gated:
        needs.append("PsijReady =?= true")

    result = {}
    if request.rerunnable is False:
        # Ended through a hold, whose code tells this end from any other.
        needs.append("NumJobStarts =?= 0")
        result["periodic_hold"] = _any_of(f"({_EVICTED})", own.pop("periodic_hold", ""))
        why = f'"{states.NO_RERUN_REASON}"'
        for key, value in (("periodic_hold_reason", why), ("periodic_hold_subcode", states.NO_RERUN_SUBCODE)):
            result[key] = f"ifThenElse({_EVICTED}, {value}, {own.pop(key, 'undefined')})"
    held = _held_for_good(hold_grace, request.rerunnable is not False, own.get("periodic_release"), site_releases)
    if has_checkpoints(own):
        result[f"+{states.STAYS_HELD}"] = "true"
        held = f"(JobStatus == {states.HELD} && HoldReasonSubCode =?= {states.NO_RERUN_SUBCODE})"
    given_up = f"(JobStatus == {states.IDLE} && PsijLooping)"
    own_reason = own.pop("+PeriodicRemoveReason", "undefined")
    return {
        **result,
        "+PsijLooping": looping,
        "periodic_remove": _any_of(held, given_up, own.pop("periodic_remove", "")),
        "+PeriodicRemoveReason": f"ifThenElse(PsijLooping, {why_given_up}, {own_reason})",
        "requirements": " && ".join(filter(None, needs)),
    }
