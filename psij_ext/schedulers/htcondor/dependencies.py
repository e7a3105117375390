"""Dependencies on HTCondor: children wait on their requirements, and a local-universe job lets them run."""

from __future__ import annotations

from psij_ext.errors import Interrupted, Refused
from psij_ext.model import Request
from psij_ext.schedulers.htcondor import ads, archive, ids, native, render, states
from psij_ext.schedulers.htcondor.render import SubmitDescription
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.workdir.layout import Workdir
from psij_ext.wrapper import bash, watcher

SUBMIT_FILE = "watcher.sub"

_PAUSE = "ifThenElse(time() - QDate < 600, 4, 15)"


class Watcher:
    """Of the children in one cluster."""

    def __init__(self, tools: CondorTools, workdir: Workdir, children: SubmitDescription, cluster: str) -> None:
        self._tools = tools
        self._workdir = workdir
        self._schedd = children.schedd
        self._spooled = children.spooled
        self._waiting_children = f"ClusterId == {cluster} && PsijReady =?= false && JobStatus != {states.REMOVED}"

    def is_missing(self) -> bool:
        """It leaves only after it has dealt with the children, so it is looked for before they are."""
        # One whose program never reached the spool stays held for ever.
        able = f"JobStatus != {states.REMOVED} && HoldReasonCode =!= {states.SPOOLING}"
        this_watcher = f'PsijWatcher =?= true && OtherJobRemoveRequirements =?= "{self._waiting_children}" && {able}'
        if self._tools.queued_where(self._schedd, this_watcher, ads.BRIEF):
            return False
        return bool(self._tools.queued_where(self._schedd, self._waiting_children, ads.BRIEF))

    def start(self, folder: str, child: Request) -> None:
        files = {watcher.FILE: self._script(folder, child), SUBMIT_FILE: self._submit_file(folder)}
        self._workdir.write(folder, files, atomic=True)
        try:
            self._tools.submit(self._schedd, f"{folder}/{SUBMIT_FILE}", 1, spool=self._spooled)
        except Interrupted as error:
            if error.otherwise is Refused and self.is_missing():
                raise Refused(str(error)) from None
            raise

    def _script(self, folder: str, child: Request) -> str:
        tools = self._tools
        variables = {
            "batch": folder,
            "children": self._waiting_children,
            "own_schedd": tools.schedd_options(self._schedd),
            "pool": tools.pool_options(),
            "newest_parents": self._newest_parents(child),
            "index": archive.index_folder(self._workdir),
        }
        own_part = bash.source("schedulers/htcondor/watch.sh")
        return watcher.script(child, own_part, variables, tools.watcher_environment(), tools.watcher_programs())

    def _newest_parents(self, child: Request) -> list[str]:
        """`SCHEDD=QDATE` for each other schedd, which could lose a parent and reuse its id while the watcher lives."""
        newest = []
        for schedd, jobs in ids.by_schedd(parent for _, parent in child.dependencies).items():
            if schedd != self._schedd:
                found = self._tools.queued(schedd, jobs, ads.FOLLOWED)
                found = {**self._tools.ended(schedd, [job for job in jobs if job not in found]), **found}
                dates = [ads.integer(found[job], "QDate") or 0 for job in jobs if job in found]
                newest.append(f"{schedd or ''}={max(dates, default=0)}")
        return newest

    def _submit_file(self, folder: str) -> str:
        script = f"{folder}/{watcher.FILE}"
        # A spooled program is made executable. On a shared disk the script stays private, so bash reads it.
        if self._spooled:
            program = {"executable": script, "leave_in_queue": "false"}
        else:
            program = {"executable": "/bin/bash", "transfer_executable": "false", "arguments": native.arguments(script)}
        commands = {
            "universe": "local",
            **program,
            "initialdir": folder,
            "batch_name": "psij-ext-watcher",
            "notification": "Never",
            "requirements": f"NumJobStarts =?= 0 || time() - EnteredCurrentStatus >= {_PAUSE}",
            "on_exit_remove": "ExitCode =?= 0",
            "periodic_release": f"!member(HoldReasonCode, {{{', '.join(map(str, states.HARMLESS_HOLDS))}}})",
            "+OtherJobRemoveRequirements": f'"{self._waiting_children}"',
            "+PsijWatcher": "true",
        }
        return render.submit_file([commands])
