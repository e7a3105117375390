"""Holds, releases and deletes. OAR takes each as a request, and acts on it a moment later."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error
from psij_ext.core.model import Action, Effect, Outcome, Record, State
from psij_ext.schedulers.base.jobs import Actions
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.query.jobs import OarJobs
from psij_ext.schedulers.oar.query.resubmissions import Resubmissions
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.tools import OarTools
from psij_ext.schedulers.oar.watcher import children
from psij_ext.store import upgrade, waits
from psij_ext.store.batch import existing, read_batches
from psij_ext.store.layout import RECEIPT, Workdir

_STATES_BEFORE: dict[Action, Sequence[str]] = {
    Action.HOLD: ["Waiting"],
    Action.RELEASE: ["Hold", "Suspended", "Resuming"],
    Action.DELETE: parse.LIVE_WORDS,
}
_NOT_YET = "OAR noted the request, but its server has not acted within {:g} s (command_timeout). It still may."
_HALF_WRITTEN = (
    "Its oarsub has not stored all of it, so it cannot run. If that submit failed, repeat it. "
    "Otherwise delete the job, and submit it anew."
)


class OarActions(Actions):
    #: A call for so many takes less time than one query for their records. The server slows down any later call.
    ids_per_call = 2000

    def __init__(
        self,
        tools: OarTools,
        jobs: OarJobs,
        resubmissions: Resubmissions,
        settings: OARSettings,
        workdir: Workdir,
        clock: Clock,
    ) -> None:
        self._tools = tools
        self._jobs = jobs
        self._resubmissions = resubmissions
        self._patience = settings.command_timeout
        self._workdir = workdir
        self._clock = clock

    def apply(self, action: Action, records: Sequence[Record]) -> dict[str, Outcome]:
        try:
            return self._apply(action, records)
        finally:
            children.tell_watcher(self._workdir, [record.native_id for record in records])

    def keep_held(self, records: Sequence[Record]) -> None:
        """If oarsub was cut short and left them so, a repeat of their submit would release them."""
        batches: dict[str, list[int]] = {}
        with suppress(Error):
            for folder, member in self._jobs.origins_of([record.native_id for record in records]).values():
                batches.setdefault(folder, []).append(member)
            stored = read_batches(self._workdir, batches, RECEIPT)
            for folder in existing(self._workdir, (folder for folder in stored if stored[folder].ids is None)):
                waits.set_holds(self._workdir, folder, batches[folder], held=True)

    def _half_written(self, records: Sequence[Record]) -> list[str]:
        """Among psij-ext's own. Even a job whose submit seemed to go well can be so."""
        origins = self._jobs.origins_of([record.native_id for record in records if record.native_state == "Hold"])
        return self._tools.seen_half_written(list(origins))

    def _apply(self, action: Action, records: Sequence[Record]) -> dict[str, Outcome]:
        waiting, outcomes = children.by_folder(records), {}
        if action != Action.DELETE:
            # For OAR, a child that waits for its watcher stays on hold either way.
            for folder, ids in waiting.items():
                members = {key: origin.member for key in ids if (origin := self._jobs.origins.get(key))}
                outcomes.update(children.set_hold(self._workdir, folder, members, held=action == Action.HOLD))
            records = [record for record in records if record.native_id not in outcomes]
        if action == Action.RELEASE:
            outcomes.update((key, Outcome(key, Effect.FAILED, _HALF_WRITTEN)) for key in self._half_written(records))
            records = [record for record in records if record.native_id not in outcomes]
        if action == Action.HOLD:
            ids = [record.native_id for record in records if record.native_state == "Waiting"]
            children.note_holds(self._workdir, self._jobs.origins_of(ids).values())
        first_ids = {self._resubmissions.current_id(record.native_id): record.native_id for record in records}
        running = action == Action.HOLD and any(record.current_state == State.ACTIVE for record in records)
        answers = self._tools.request(action, list(first_ids), running=running)
        with suppress(Error):  # what was taken stays taken
            if action == Action.DELETE:
                self._dismiss_own_watchers(waiting, answers)
            if (
                action != Action.DELETE or not self._tools.is_version_2
            ):  # OAR 3's oardel cannot tell that its server is down
                self._await_effect(action, answers, running)
        for job_id, native_id in first_ids.items():
            if job_id in answers:
                outcomes[native_id] = answers[job_id]._replace(native_id=native_id)
        return outcomes

    def _await_effect(self, action: Action, answers: dict[str, Outcome], running: bool) -> None:
        """Waits until the next reader would see the change, and corrects the answers that did not come true.

        The server looks at requests only between two scheduling passes, and the pass under way may start the job.
        """
        unchanged = ["Running"] if running else _STATES_BEFORE[action]
        pending = [job_id for job_id, answer in answers.items() if answer.outcome in (Effect.DONE, Effect.ALREADY)]
        for _ in self._clock.rounds(self._patience) if pending else ():
            words = self._tools.states(pending)
            for job_id in pending:
                if action == Action.HOLD and words.get(job_id) not in (*unchanged, "Hold", "Suspended"):
                    answers[job_id] = Outcome(job_id, Effect.FAILED, "It moved on before OAR could hold it.")
            pending = [job_id for job_id in pending if words.get(job_id) in unchanged]
            if not pending:
                break
        for job_id in pending:
            answers[job_id] = Outcome(job_id, Effect.FAILED, _NOT_YET.format(self._patience))

    def _dismiss_own_watchers(self, folders: Iterable[str], answers: dict[str, Outcome]) -> None:
        deleted = {job_id for job_id, answer in answers.items() if answer.ok}
        watchers = []
        for folder in folders:
            own = upgrade.OwnWatcher(self._workdir, folder)
            if (listed := own.children()) and self._are_all_leaving(child for child in listed if child not in deleted):
                watchers += own.dismiss()
        # One that runs leaves by itself. Killed, it could leave behind the successor that it is submitting.
        waiting = [job_id for job_id, word in self._tools.states(watchers).items() if word == "Waiting"]
        self._tools.request(Action.DELETE, waiting)

    def _are_all_leaving(self, ids: Iterable[str]) -> bool:
        """Whether each job has ended, or is to be deleted when the server gets to it."""
        left = [job_id for job_id, word in self._tools.states(ids).items() if word not in parse.FINAL_WORDS]
        # The first one usually settles it, and spares the full records of the rest.
        for some in (left[:1], left[1:]):
            if not all(parse.is_to_be_deleted(job) for job in self._tools.jobs(some).values()):
                return False
        return True
