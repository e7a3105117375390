"""Makes sure that a schedd runs a watcher: a job on the schedd's own machine, as DAGMan is."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Interrupted, Refused, TooManyJobs, Unreachable
from psij_ext.core.lazy import cached_property
from psij_ext.core.request import Request
from psij_ext.schedulers.htcondor.formats import ads, ids, native, states
from psij_ext.schedulers.htcondor.query import history_search
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.submit import render
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher import waits
from psij_ext.store import upgrade
from psij_ext.store.layout import Workdir
from psij_ext.wrapper import watcher

#: Not the name from which an outdated watcher starts again.
PROGRAM = "spooled-watcher.sh"

_UNIVERSES = {"scheduler": 7, "local": 12}
#: For the attributes by which a site limits a job's time. It takes the longest that the site accepts.
_LIFETIMES = (365 * 86400, 7 * 86400)
#: A schedd with room starts one within 5 s. After so long, another way is tried as well.
_SECONDS_TO_START = 8
#: A watcher waits far longer for children that it expects.
_SECONDS_BETWEEN_CALLS = 2
_RULES = "START_(SCHEDULER|LOCAL)_UNIVERSE|MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER|SYSTEM_MAX_RELEASES"
#: The child's commands that say who pays and with which rights, and those of its attributes that only suit itself.
_SHARED_COMMANDS = (
    *("accounting_group", "accounting_group_user", "x509userproxy", "use_x509userproxy"),
    *("use_oauth_services", "use_scitokens", "scitokens_file"),
)
_OWN_ATTRIBUTES = ("+request", "+singularity", "+periodic", "+onexit", "+transfer", "+jobnotification", "+allowed")


class WatcherJob:
    """Of the children that go to one schedd."""

    def __init__(
        self,
        tools: CondorTools,
        settings: HTCondorSettings,
        workdir: Workdir,
        clock: Clock,
        child: SubmitDescription,
        calls: waits.Calls,
    ) -> None:
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        self._clock = clock
        self._child = child
        self._calls = calls
        self._schedd = child.schedd
        self.folder = waits.folder_of(workdir, child.schedd, spooled=child.spooled)
        self._owner = workdir.owner_at(ids.join("", child.schedd))
        self._own = f"{waits.watchers_of(self.folder.key, self._owner)} && !({upgrade.IS_OUTDATED_WATCHER})"

    def expect(self, child: Request) -> None:
        """Before children are sent. Raises Refused, with the cause, if they could have no watcher."""
        if not self._has_just_heard():
            self._ensure(child, self._calls.sender)
            self._calls.heard_at[self.folder.key] = self._clock.monotonic()

    def _has_just_heard(self) -> bool:
        return self._clock.monotonic() - self._calls.heard_at.get(self.folder.key, -math.inf) < _SECONDS_BETWEEN_CALLS

    def hand_over(self, child: Request, *, more_will_follow: bool) -> None:
        """Once they are in. Each link of a chain is a batch, and a call for each would cost more than its submit."""
        if more_will_follow and self._has_just_heard():
            self._calls.put_off[self.folder.key] = lambda: self.hand_over(child, more_will_follow=False)
            return
        self._calls.heard_at.pop(self.folder.key, None)
        self._calls.put_off.pop(self.folder.key, None)
        self._ensure(child, "")
        if not self._child.spooled:
            with suppress(Error):  # it would find them a little later
                self.folder.tell()

    def expect_no_more(self) -> None:
        self._calls.heard_at.pop(self.folder.key, None)
        with suppress(Error):
            self._call("")

    def _call(self, sender: str) -> bool:
        """Whether a watcher has heard it, and so will look at the queue again before it leaves."""
        at_work = f"{self._own} && {waits.AT_WORK} =?= true && JobStatus == {states.RUNNING}"
        alone = " || ".join(f"{waits.SENDER} =?= {value}" for value in ('""', f'"{self._calls.sender}"'))
        call = f'"{os.urandom(8).hex()}"'
        return any(
            not self._tools.edit_where(self._schedd, constraint, {waits.SENDER: f'"{name}"', waits.CALL: call})
            for constraint, name in ((f"{at_work} && ({alone})", sender), (f"{at_work} && !({alone})", waits.SEVERAL))
        )

    def _ensure(self, child: Request, sender: str) -> None:
        if self._call(sender) or self._await_others(sender):
            return
        causes: list[str] = []
        sent: dict[str, str | None] = {}
        is_at_work = False
        for universe in self._universes(causes):
            try:
                sent[universe] = self._submit(universe, child)
            except TooManyJobs as error:
                if not sent:
                    raise Refused(f"there is no room for the watcher of dependencies and throttles: {error}") from None
            except Refused as error:
                causes.append(f"in the {universe} universe, {error}")
            if is_at_work := universe in sent and self._await_work(sender, _SECONDS_TO_START):
                break
        if sent and not is_at_work:
            is_at_work = self._await_work(sender, self._settings.command_timeout - _SECONDS_TO_START * len(sent))
        if not is_at_work:
            causes += [f"in the {universe} universe, {self._why_not_at_work(job)}" for universe, job in sent.items()]
        for some in ids.exact_constraints(filter(None, sent.values())) if len(sent) > is_at_work else ():
            self._tools.act_where("delete", self._schedd, f"{self._own} && {some} && {waits.AT_WORK} =?= false")
        if not is_at_work:
            raise Refused(f"dependencies and max_running need a watcher job, and it cannot run: {'; '.join(causes)}")
        self._keep_for_readers(list(sent))

    def _keep_for_readers(self, universes: list[str]) -> None:
        """The submit file that has worked."""
        if universes[1:]:
            found = self._tools.queued_where(self._schedd, self._own, (*ads.BRIEF, "JobUniverse")).values()
            universes.sort(key=lambda name: all(ad.get("JobUniverse") != _UNIVERSES[name] for ad in found))
        text = self._workdir.read(f"{self.folder.path}/{universes[0]}-{waits.SUBMIT_FILE}") or ""
        self._workdir.write(self.folder.path, {waits.SUBMIT_FILE: text}, atomic=True)

    def _await_others(self, sender: str) -> bool:
        """There may be one that is held, one that is starting, or one that is leaving."""
        found = self._tools.queued_where(self._schedd, self._own, ads.BRIEF)
        for ad in found.values():
            if ad["JobStatus"] == states.HELD:
                self._tools.act("release", self._schedd, [str(ad["ClusterId"])])
        return bool(found) and self._await_work(sender, _SECONDS_TO_START)

    def _await_work(self, sender: str, seconds: float) -> bool:
        """Until some watcher hears the call, none is left that could, or time is up."""
        hopeful = f"{self._own} && (JobStatus != {states.HELD} || HoldReasonCode =?= {states.SPOOLING})"
        for _ in self._clock.rounds(seconds):
            if self._call(sender):
                return True
            if not self._tools.queued_where(self._schedd, hopeful, ads.BRIEF):
                break
        return self._call(sender)

    @cached_property
    def _rules(self) -> dict[str, str]:
        with suppress(Unreachable):
            return self._tools.schedd_configuration(self._schedd, _RULES)
        return {}

    def _universes(self, causes: list[str]) -> Iterator[str]:
        for universe in _UNIVERSES:
            if self._rules.get(rule := f"START_{universe.upper()}_UNIVERSE", "").lower() == "false":
                causes.append(f"the schedd's {rule} is false")
            elif universe == "scheduler" and self._is_over_own_limit():
                causes.append("you have reached the schedd's MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER")
            else:
                yield universe

    def _is_over_own_limit(self) -> bool:
        limit = self._rules.get("MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER", "")
        running = f"JobUniverse == {_UNIVERSES['scheduler']} && JobStatus == {states.RUNNING}"
        own = f"{running} && Owner =?= {native.string(self._owner)}"
        return limit.isdecimal() and len(self._tools.queued_where(self._schedd, own, ads.BRIEF)) >= int(limit)

    def _why_not_at_work(self, job: str | None) -> str:
        ad = job and history_search.queued_or_ended(self._tools, self._schedd, job)
        if not ad or ad["JobStatus"] == states.IDLE:
            return f"the schedd did not start it within {self._settings.command_timeout:g} s (command_timeout)"
        if ad["JobStatus"] == states.COMPLETED and ad.get("ExitCode") == watcher.NO_PYTHON:
            return "the schedd's machine has no Python 3.9 or later"
        log = (self._workdir.read(f"{self.folder.path}/log") or "").strip().rpartition("\n")[2]
        return " ".join(filter(None, ["it did not get to work.", ads.status(ad, self._clock.epoch()).reason, log]))

    def _submit(self, universe: str, child: Request) -> str | None:
        """Gives the job, unless its id was lost on the way."""
        post = {"site_folder": self._workdir.site_folder, "schedd": self._schedd, "spooled": self._child.spooled}
        variables = self._tools.variables_for_watcher()
        program = watcher.program(
            self._workdir.host, self._settings, self.folder.path, variables, {**post, "owner": self._owner}
        )
        self._workdir.write(self.folder.path, {PROGRAM: program}, atomic=True)
        commands = {**self._site_demands(child), **self._commands(universe)}
        limits = self._time_limits()
        for limit in limits[:-1]:
            try:
                return self._send({**commands, **limit})
            except TooManyJobs:
                raise
            except Refused:
                continue
        return self._send({**commands, **limits[-1]})

    def _send(self, commands: Mapping[str, str]) -> str | None:
        own = {
            f"+{waits.WATCHES}": f'"{self.folder.key}"',
            "+OtherJobRemoveRequirements": '"ClusterId == $(ClusterId)"',
        }
        # The second job is for waits.wake_schedd, and goes when the first does.
        text = render.submit_file(
            [{**commands, **own, "+Requirements": "true"}, {**commands, "+Requirements": "false"}]
        )
        name = f"{commands['universe']}-{waits.SUBMIT_FILE}"
        self._workdir.write(self.folder.path, {name: text}, atomic=True)
        try:
            return self._tools.submit(self._schedd, f"{self.folder.path}/{name}", 2, spool=True).ids[0]
        except Interrupted as error:
            alike = f"{self._own} && JobUniverse == {_UNIVERSES[commands['universe']]}"
            if not self._tools.queued_where(self._schedd, alike, ads.BRIEF):
                raise error.otherwise(str(error)) from None
        return None

    def _time_limits(self) -> list[dict[str, str]]:
        names = [f"+{name}" for name in self._settings.duration_attributes]
        as_the_child = {name: value for name in names if (value := self._child.commands.get(name))}
        return [*(dict.fromkeys(names, str(seconds)) for seconds in _LIFETIMES if names), as_the_child]

    def _site_demands(self, child: Request) -> dict[str, str]:
        """A site's rules hold for every job, and the child is known to be written for them."""
        commands = self._child.commands
        own = native.commands(child.native).keys() & commands.keys()
        unusual = {key for key in own if key[0] != "+" and key not in native.COMMON}
        extended = unusual & set(self._tools.extended_commands(self._schedd)) if unusual else ()
        timing = {f"+{name.lower()}" for name in self._settings.duration_attributes}
        attributes = [key for key in own if key[0] == "+" and not key.lower().startswith((*_OWN_ATTRIBUTES, *timing))]
        return {key: commands[key] for key in sorted({*_SHARED_COMMANDS, *extended, *attributes}) if key in commands}

    def _commands(self, universe: str) -> dict[str, str]:
        """It is spooled, so that it starts also when the schedd does so before the work directory is mounted."""
        # In the scheduler universe, a hold brings a killed job back within a minute, and a plain restart within five.
        may_hold = universe == "scheduler" and not self._rules.get("SYSTEM_MAX_RELEASES", "").isdecimal()
        return {
            "universe": universe,
            "executable": f"{self.folder.path}/{PROGRAM}",
            "initialdir": self.folder.path,
            "leave_in_queue": "false",
            "arguments": native.arguments("run", "$(ClusterId)"),
            "batch_name": "psij-ext-watcher",
            "notification": "Never",
            "request_memory": "64M",
            "request_disk": "10M",
            "on_exit_remove": "ExitBySignal =!= true",
            "on_exit_hold": "ExitBySignal =?= true" if may_hold else "false",
            "periodic_release": f"HoldReasonCode =!= {states.SPOOLING}",
            "+PsijWatcher": "true",
            f"+{waits.AT_WORK}": "false",
            f"+{waits.SENDER}": '""',
        }
