"""Sends ended jobs again, each at most once.

An order is stored before it is sent, under a token. Once its jobs are in, each old job's folder names its successor
and the order goes. So an order that is still there was cut short, and its token tells how far it got. It stays until
all of its jobs have been sent again, since the rest must join its throttle.
"""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from psij_ext.core.errors import BadInput, Code, Error, Refused, Unreachable
from psij_ext.core.model import Origin, Record, State, ids_of
from psij_ext.core.request import Request
from psij_ext.core.text import some_of
from psij_ext.host.base import is_inside
from psij_ext.inputs import values
from psij_ext.inputs.specs import output_paths, script_file, secrets
from psij_ext.inputs.specs.overlay import changed
from psij_ext.inputs.specs.spec import parents_of, throttled
from psij_ext.jobs.query.answers import ask, require_answers
from psij_ext.jobs.query.rows import Packs
from psij_ext.jobs.submit.submission import Submission
from psij_ext.session import Session
from psij_ext.store import specs
from psij_ext.store.batch import StoredBatch, Successor, add_successors, read_batches, successors_in
from psij_ext.store.layout import SPECS, marked_at, new_mark

#: Seconds after which an order from another machine is taken to have been cut short.
_LONGEST_RESUBMIT = 3600
_SCALABLE = {"memory": values.size_in_bytes, "duration": values.duration}

_Conditions = tuple[tuple[str, str], ...]


class Changes(NamedTuple):
    #: Of a request.
    fields: Mapping[str, Any] = {}
    #: For `memory` and `duration`: what each job's own is multiplied by.
    factors: Mapping[str, float] = {}
    max_running: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], max_running: int | None = None) -> Changes:
        """From fields of which `memory` and `duration` are still as they were written, and may be None."""
        fields, factors = {key: value for key, value in given.items() if value is not None}, {}
        for field in fields.keys() & _SCALABLE.keys():
            if factor := values.factor(fields[field]):
                factors[field] = factor
                del fields[field]
            else:
                fields[field] = _SCALABLE[field](fields[field], field)
        return cls(fields, factors, max_running)


class Resent(NamedTuple):
    previous_id: str
    #: None in a dry run.
    record: Record | None
    #: An earlier call sent it.
    is_old: bool = False


class Result(NamedTuple):
    #: In the order of the old jobs.
    jobs: list[Resent]
    #: Jobs that a selector took, but that had been sent again already.
    passed_over: list[str]
    #: Jobs that a selector took, but whose spec is not stored.
    without_spec: list[str]


class _Order(NamedTuple):
    token: str
    origins: list[Origin]
    #: The name of the throttle that its jobs are under, if any.
    throttle: str | None


def no_spec_message(ids: Sequence[str]) -> str:
    return (
        f"no spec is stored for job {some_of(ids)}: only your own jobs can be sent again, and only if this or a later "
        "release of psij-ext submitted them and has not cleared their files"
    )


class Resubmitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._scheduler = session.scheduler
        self._workdir = session.workdir
        self._settings = session.settings
        self._own_host = session.own_host
        self._clock = session.clock
        self._batches: dict[str, StoredBatch] = {}

    def resubmit(
        self,
        records: Sequence[Record],
        named: Collection[str],
        changes: Changes,
        *,
        with_completed: bool = False,
        dry_run: bool = False,
    ) -> Result:
        """A job whose id is `named` must be sent, or none is. Any other is passed over if it cannot be.

        A pack is given as its rows, and naming it sends those that did not complete.
        """
        chosen, without_spec = self._choose(records, named, with_completed)
        busy = Unreachable("another resubmit is still at work")
        with self._workdir.lock("resubmit", max(60, 3 * self._settings.command_timeout), busy):
            orders = list(self._settled_orders(chosen))
            earlier = successors_in(self._workdir, (origin.batch for origin in chosen))
            fresh = {origin: record for origin, record in chosen.items() if origin not in earlier}
            requests = self._requests(fresh, changes)
            sent = dict(zip(fresh, self._send(list(fresh), requests, orders, dry_run)))
            if not dry_run:
                self._remove_fulfilled(orders)
        jobs, passed_over = [], []
        cut_short = {origin for order in orders for origin in order.origins}
        for origin, old in chosen.items():
            if origin in sent:
                jobs.append(Resent(old.native_id, sent[origin]))
            elif old.native_id in named or origin in cut_short:
                native_id, place = earlier[origin]
                jobs.append(Resent(old.native_id, Record(native_id, State.UNKNOWN, native=place.native_fields()), True))
            else:
                passed_over.append(old.native_id)
        return Result(jobs, list(dict.fromkeys(passed_over)), list(dict.fromkeys(without_spec)))

    def _choose(
        self, records: Sequence[Record], named: Collection[str], with_completed: bool
    ) -> tuple[dict[Origin, Record], list[str]]:
        require_answers(records)
        if live := ids_of(record for record in records if record.native_id in named and not record.ended):
            raise Refused(f"job {some_of(live)} has not ended, so nothing was sent", code=Code.NOT_ENDED).advised(
                "Wait for it, or delete it."
            )
        ended = [one for one in records if one.ended]
        wanted = [one for one in ended if one.current_state != State.COMPLETED or with_completed or one.key in named]
        origins = list(map(self._workdir.own_origin, wanted))
        self._batches = read_batches(self._workdir, (origin.batch for origin in origins if origin), SPECS)
        chosen, without_spec = {}, []
        for record, origin in zip(wanted, origins):
            if origin and not record.is_pack and origin.member < len(self._batches[origin.batch].requests):
                chosen[origin] = record
            else:
                without_spec.append(record.native_id)
        if refused := [native_id for native_id in without_spec if native_id in named]:
            raise Refused(f"{no_spec_message(refused)}; nothing was sent", code=Code.NO_SPEC).advised(
                "Use `psij-ext submit` for it."
            )
        return chosen, without_spec

    # What is sent

    def _requests(self, jobs: Mapping[Origin, Record], changes: Changes) -> list[Request]:
        stored = [self._batches[folder].requests[member] for folder, member in jobs]
        if sent := changes.fields.get("send"):
            stored = self._with_scripts_as_sent(stored, sent)
        added = changes.fields.get("dependencies", ())
        requests = [
            changed(request, _new_fields(request, record, changes), self._settings)._replace(dependencies=parents)
            for request, record, parents in zip(stored, jobs.values(), self._new_parents(stored, jobs, added))
        ]
        callers, logins = self._own_host.environment(), self._workdir.host.environment()
        requests = [secrets.with_present_secrets(request, callers, logins) for request in requests]
        # A throttle is for a whole submit, so the tightest of theirs holds for all.
        limit = changes.max_running or min(filter(None, (request.max_running for request in stored)), default=None)
        return throttled([request._replace(max_running=None) for request in requests], limit)

    def _with_scripts_as_sent(self, requests: list[Request], sent: Sequence[str]) -> list[Request]:
        """A job runs the stored text of its script, whatever is in its directory."""

        def is_sent(path: str) -> bool:
            """By its own name, or through a symbolic link."""
            return any(is_inside(full(path), full(top)) for top in sent for full in (os.path.abspath, os.path.realpath))

        fields = {}
        for (path, text), one in {(one.script_path, one.script): one for one in requests}.items():
            if path and os.path.isfile(path) and is_sent(path):
                fields[path, text] = script_file.as_it_is_now(one, self._settings)
        return [one._replace(**fields.get((one.script_path or "", one.script), {})) for one in requests]

    def _new_parents(
        self, requests: Sequence[Request], jobs: Mapping[Origin, Record], added: _Conditions
    ) -> Iterator[_Conditions]:
        """A child waits for its parent's latest successor. Other conditions go if it ran, as they were met then.

        One that is added takes the place only of those of its kind whose parents have ended for good.
        """
        records = ask(self._scheduler.jobs, sorted(parents_of(requests))).by_id
        require_answers(records.values())
        successors = self._successors(records, jobs)
        resent_before = sorted({one for own in successors.values() for one in own if one[0] != "#"})
        latest = {**records, **ask(self._scheduler.jobs, resent_before if added else [], brief=True).by_id}
        live = {key for key, record in latest.items() if not record.ended} | {f"#{n}" for n in range(len(jobs))}
        have_run = {record.native_id for record in jobs.values() if record.start_count}
        renewed: dict[tuple[int, bool], _Conditions] = {}
        for request, record in zip(requests, jobs.values()):
            has_run = bool(record.start_count) or (record.is_row_of_pack and record.native_id in have_run)
            if (key := (id(request.dependencies), has_run)) not in renewed:
                kept = (
                    (kind, successor)
                    for kind, parent in request.dependencies
                    for successor in successors.get(parent, [] if has_run else [parent])
                    if successor in live or kind not in dict(added)
                )
                renewed[key] = (*kept, *added)
            yield renewed[key]

    def _successors(self, records: Mapping[str, Record], jobs: Mapping[Origin, Record]) -> dict[str, list[str]]:
        """For those of these parents that have any: their ids, or their positions among these jobs.

        A pack's work is done by all the jobs that have its rows now, and have yet to complete them.
        """
        first = {
            origin: row
            for row in Packs(self._workdir).as_rows([*records.values()])
            if (origin := self._workdir.own_origin(row))
        }
        latest = {origin: Successor(row.native_id, origin) for origin, row in first.items()}
        while True:
            step = successors_in(self._workdir, (place.batch for _, place in latest.values()))
            if not (moved := {origin: step[place] for origin, (_, place) in latest.items() if place in step}):
                break
            latest.update(moved)
        positions = {origin: f"#{position}" for position, origin in enumerate(jobs)}
        packs = ask(self._scheduler.jobs, sorted({latest[one].native_id for one in first if first[one].is_row_of_pack}))
        require_answers(packs.records)
        done = {
            row.origin for row in Packs(self._workdir).as_rows(packs.records) if row.current_state == State.COMPLETED
        }
        found: dict[str, dict[str, bool]] = {}
        for origin, (native_id, place) in latest.items():
            own, successor = found.setdefault(first[origin].native_id, {}), positions.get(place, native_id)
            own[successor] = own.get(successor, False) or place in positions or place not in done
        return {
            parent: [one for one in own if own[one]] or [one for one in own if one != parent][-1:]
            for parent, own in found.items()
            if list(own) != [parent]
        }

    # Sending once

    def _submission(self, requests: Sequence[Request], token: str, throttle: str | None) -> Submission:
        submission = Submission(self._session, requests, token, throttle)
        submission.empties_shared_outputs = False
        return submission

    def _send(
        self, origins: list[Origin], requests: Sequence[Request], earlier: Sequence[_Order], dry_run: bool
    ) -> Sequence[Record | None]:
        order = _Order(new_mark(self._clock.epoch()), origins, next((o.throttle for o in earlier if o.throttle), None))
        submission = self._submission(requests, order.token, order.throttle)
        if dry_run or not requests:
            submission.check_files()
            return submission.records
        self._claim(order, requests, {one.token for one in earlier})
        try:
            submission.send()
        except Error as error:
            if not submission.is_in_doubt:
                with suppress(Error):  # the next call then settles it
                    self._note_successors(origins, submission.of_each_request())
                    if any(submission.records):
                        self._store(order, requests, caller=None)
                    else:
                        self._remove(order)
            error.token = None  # the order has it
            if submission.has_begun:
                error.advised("Run the same resubmit again: it sends only what is left.")
            raise
        with suppress(Error):
            self._note_successors(origins, submission.of_each_request())
            self._remove(order)
        return submission.records

    def _store(self, order: _Order, requests: Sequence[Request], caller: str | None) -> None:
        """`caller` is the machine on which it is being sent."""
        content = {
            "caller": caller,
            "previous": order.origins,
            "throttle": order.throttle,
            "requests": specs.differences(secrets.without_secrets(requests)),
        }
        self._workdir.write(self._workdir.resubmits, {order.token: specs.to_text(content)}, atomic=True)

    def _remove(self, order: _Order) -> None:
        self._workdir.host.remove([f"{self._workdir.resubmits}/{order.token}"])

    def _claim(self, order: _Order, requests: Sequence[Request], settled: Collection[str]) -> None:
        """The lock is lost with an ssh link. Both write and then read, so one of them sees the other."""
        self._store(order, requests, self._own_host.identity.hostname)
        has_rival = any(other != order.token and other not in settled for other, _, _ in self._orders({*order.origins}))
        if has_rival or self._resent_among(order.origins):
            self._remove(order)
            raise Unreachable("another resubmit has just taken some of these jobs, so nothing was sent")

    def _resent_among(self, origins: Sequence[Origin]) -> set[Origin]:
        return successors_in(self._workdir, (origin.batch for origin in origins)).keys() & origins

    def _note_successors(self, origins: Sequence[Origin], records: Sequence[Record | None]) -> None:
        successors = {
            old: Successor(new.native_id, new.origin) for old, new in zip(origins, records) if new and new.origin
        }
        add_successors(self._workdir, successors)

    def _remove_fulfilled(self, orders: Sequence[_Order]) -> None:
        with suppress(Error):  # they do no harm
            for order in orders:
                if len(self._resent_among(order.origins)) == len(order.origins):
                    self._remove(order)

    def _orders(self, wanted: Collection[Origin]) -> Iterator[tuple[str, list[Origin], Mapping[str, Any]]]:
        """The token, the old jobs and the content of each order that has any of these jobs."""
        for token in self._workdir.host.names(self._workdir.resubmits) if wanted else ():
            if token.endswith(".tmp") or not (order := self._workdir.read_json(f"{self._workdir.resubmits}/{token}")):
                continue
            origins = [Origin(*origin) for origin in order["previous"]]
            if any(origin in wanted for origin in origins):
                yield token, origins, order

    def _settled_orders(self, wanted: Collection[Origin]) -> Iterator[_Order]:
        """Those that sent any job."""
        for token, origins, content in self._orders(wanted):
            is_recent = self._clock.epoch() - (marked_at(token) or 0) < _LONGEST_RESUBMIT
            if is_recent and content["caller"] not in (None, self._own_host.identity.hostname):
                busy = Unreachable(f"a resubmit of some of these jobs may still be at work on {content['caller']}")
                raise busy.advised("Run it again there, or here in an hour.")
            requests = [request._replace(warnings=()) for request in specs.from_differences(content["requests"])]
            submission = self._submission(requests, token, content.get("throttle"))
            submission.settle()
            self._note_successors(origins, records := submission.of_each_request())
            order = _Order(
                token, origins, (content.get("throttle") or submission.name) if requests[0].max_running else None
            )
            if any(records):
                yield order
            else:
                self._remove(order)


def _new_fields(request: Request, record: Record, changes: Changes) -> dict[str, Any]:
    fields = dict(changes.fields)
    for field in fields.keys() & output_paths.FIELDS if request.array_index is not None else ():
        fields[field] = output_paths.with_index(fields[field], request.array_index)
    for field, factor in changes.factors.items():
        # The record comes first, as it has the scheduler's default, and any change that was made in the queue.
        if not (before := getattr(record, field) or getattr(request, field)):
            raise BadInput(f"job {record.native_id} had no {field} to multiply: give the new {field} itself")
        fields[field] = _SCALABLE[field](math.ceil(before * factor), f"the new {field} of job {record.native_id}")
    return fields
