"""Jobs go in under tokens while clients, ssh links, watchers and daemons are killed and frozen at random.

Some submits are chains, and some have a throttle. A second run has only those, and ends their jobs amid each fault.
A third has packs, which are also stopped at random.

scripts/test.sh --full -k fault_run [--fault-jobs N] [--fault-seed SEED]

The seed fixes the jobs and the sequence of faults, but not what each fault happens to hit.
"""

import json
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from psij import Job

from support import eventually, write_program

ENDS = {"exit 0": ("COMPLETED", 0), "exit 3": ("FAILED", 3), "exit 42": ("FAILED", 42), "kill -9 $$": ("FAILED", 137)}
#: A refusal, bad input or an internal error is never right here.
CODES_TO_REPEAT = (3, 4, 130, 143, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT)


class Clients:
    """Runs each script again until it gets through, as a careful caller would."""

    def __init__(self, bed):
        self._bed = bed
        self.running = set()
        self.exits = Counter()

    def call(self, *arguments, stdin=""):
        for _ in range(200):
            with self._bed.spawn(*arguments, stdin=subprocess.PIPE) as client:
                self.running.add(client)
                printed, said = client.communicate(stdin)
                self.running.discard(client)
            self.exits[client.returncode] += 1
            if client.returncode in (0, 1) and printed.startswith("[") and printed.endswith("]\n"):
                assert "Invalid job id" not in said, (arguments, said)
                return json.loads(printed)
            # A Ctrl-C while Python itself starts gives exit 1.
            assert client.returncode in CODES_TO_REPEAT or "KeyboardInterrupt" in said, (arguments, printed, said)
            time.sleep(0.5)
        pytest.fail(f"{arguments} never got through: {said}")


class Faults:
    def __init__(self, bed, sshd, clients, seed):
        self._bed, self._cluster, self._sshd, self._clients, self._seed = bed, bed.cluster, sshd, clients, seed
        self._over = threading.Event()
        self.counts = Counter()

    @contextmanager
    def going_on(self, *more_kinds):
        """A kind is the shortest and the longest pause between its faults, and those faults."""
        kinds = [
            *more_kinds,
            (0.2, 1.5, [self._kill_a_client] * 3 + [self._freeze_a_client]),
            (3, 10, [self._drop_links, self._freeze_links, self._stop_sshd]),
            (8, 20, [self._stop_a_daemon]),
            (10, 30, [self._kill_the_watcher, self._stall_the_watcher]),
        ]
        with ThreadPoolExecutor(len(kinds)) as threads:
            loops = [threads.submit(self._loop, f"{self._seed}/{n}", *kind) for n, kind in enumerate(kinds)]
            try:
                yield
            finally:
                self._over.set()
        self._cluster.revive_nodes()
        for loop in loops:
            loop.result()

    def _loop(self, seed, shortest_pause, longest_pause, faults):
        chance = random.Random(seed)
        while not self._over.wait(chance.uniform(shortest_pause, longest_pause)):
            fault = chance.choice(faults)
            fault(random.Random(chance.random()))
            self.counts[fault.__name__.lstrip("_")] += 1

    def _some_client(self, chance):
        running = list(self._clients.running)
        return [chance.choice(running)] if running else []

    def _kill_a_client(self, chance):
        for client in self._some_client(chance):
            client.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))

    def _freeze_a_client(self, chance):
        for client in self._some_client(chance):
            client.send_signal(signal.SIGSTOP)
            time.sleep(chance.uniform(0.5, 4))
            client.send_signal(signal.SIGCONT)

    def _kill_the_watcher(self, chance):
        self._bed.kill_watcher(only_python=chance.random() < 0.5)

    def _stall_the_watcher(self, chance):
        with self._bed.watcher_stalled():
            time.sleep(chance.uniform(1, 5))

    def _drop_links(self, _):
        self._sshd.drop_connections()

    def _freeze_links(self, chance):
        self._sshd.signal_connections(signal.SIGSTOP)
        time.sleep(chance.uniform(1, 15))
        self._sshd.signal_connections(signal.SIGCONT)

    def _stop_sshd(self, chance):
        self._sshd.stop()
        time.sleep(chance.uniform(1, 4))
        self._sshd.start()

    def _stop_a_daemon(self, chance):
        outages = [lambda kind=kind: self._cluster.outage(kind) for kind in self._cluster.outages]
        with chance.choice([*outages, self._cluster.busy])():
            time.sleep(chance.uniform(1, 14))
        self._cluster.revive_nodes()


def planned_submits(count, chance):
    """For each submit: its jobs, as a number and a last command, whether it goes over ssh, and what orders them."""
    jobs = [(number, chance.choice(list(ENDS))) for number in range(count)]
    while jobs:
        size = chance.randint(1, 4)
        yield jobs[:size], chance.random() < 0.5, chance.choice([None, None, None, "chain", "throttle"])
        jobs = jobs[size:]


def prepared(bed, own_sshd, request, capsys):
    count, seed = request.config.getoption("--fault-jobs"), request.config.getoption("--fault-seed")
    seed = random.randrange(10**6) if seed is None else seed
    with capsys.disabled():
        print(f"\nfault run on {bed.name}: --fault-jobs {count} --fault-seed {seed}", flush=True)
    sshd, clients = own_sshd(), Clients(bed)
    # Without a short time limit, OAR would show a job whose end it has missed as running for two hours.
    bed.configure(ssh_command=" ".join(sshd.ssh), command_timeout=10, poll_interval=6, default_duration=60)
    return count, seed, sshd, clients, Faults(bed, sshd, clients, seed)


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.whole_cluster
@pytest.mark.timeout(0)
def test_fault_run(bed, own_sshd, request, capsys):
    count, seed, sshd, clients, faults = prepared(bed, own_sshd, request, capsys)
    executors = [bed.executor(), bed.executor(url=sshd.url)]
    Path("runs").mkdir()
    Path("ends").mkdir()

    def spec(number, last_command, parent):
        steps = f"date +%s%N >>runs/{number}; sleep 0.{number % 10}; date +%s%N >ends/{number}"
        custom = {"after_any": parent, **bed.cluster.harmless_options[number % 5 == 0]}
        return {**bed.spec(f"{steps}; {last_command}", **custom), "directory": str(bed.folder)}

    def submit_and_wait(plan):
        """For each job: its id, the end that `wait` printed, and Job objects that follow it."""
        jobs, is_remote, order = plan
        way = ["--url", sshd.url] if is_remote else []
        specs = json.dumps([spec(*job, f"#{n - 1}" if n and order == "chain" else None) for n, job in enumerate(jobs)])
        submit = ("submit", "--token", f"t{jobs[0][0]}", *way, *(["--max-running", "1"] if order == "throttle" else []))
        ids = [row["native_id"] for row in clients.call(*submit, stdin=specs)]
        followers = [[Job() for _ in executors] for _ in ids]
        for native_id, own in zip(ids, followers):
            for executor, job in zip(executors, own):
                executor.attach(job, native_id)
        records = clients.call("wait", "--id", ",".join(ids), *way)
        assert [row["native_id"] for row in clients.call(*submit, stdin=specs)] == ids
        if order and all(record["exit_code"] is not None and record["start_count"] == 1 for record in records):
            spans = [[int(Path(kind, str(n)).read_text().split()[-1]) for kind in ("runs", "ends")] for n, _ in jobs]
            moments = [moment for span in (spans if order == "chain" else sorted(spans)) for moment in span]
            assert moments == sorted(moments), (seed, order, ids)
        return list(zip(jobs, ids, records, followers))

    with faults.going_on(), ThreadPoolExecutor(6) as threads:
        plans = planned_submits(count, random.Random(seed))
        results = [result for some in threads.map(submit_and_wait, plans) for result in some]

    failed_by_scheduler = 0
    for (number, last_command), native_id, record, followers in results:
        expected = ENDS[last_command]
        assert record["cause"] != "dependency", (seed, record)
        if bed.cluster.gave_up_on(record["native"].get("resubmitted_as", [native_id])[-1]):
            expected, failed_by_scheduler = ("FAILED", None), failed_by_scheduler + 1
        else:
            assert Path(f"runs/{number}").exists(), (seed, native_id)
        assert (record["current_state"], record["exit_code"]) == expected, (seed, record)
        for job in followers:
            status = job.wait(timedelta(seconds=300))
            assert status and (str(status.state), status.exit_code) == expected, (seed, native_id, job.status)
    assert sorted(native_id for _, native_id, *_ in results) == sorted(bed.cluster.first_submissions_from(bed.folder))
    assert len(results) == count and failed_by_scheduler <= count // 4
    eventually(lambda: not bed.watcher_processes(), 200)
    with capsys.disabled():
        print(f"faults {dict(faults.counts)}\nexits {dict(clients.exits)}; the scheduler gave up {failed_by_scheduler}")


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.whole_cluster
@pytest.mark.timeout(1500)
def test_fault_run_of_waiting_jobs(bed, request, capsys):
    """A chain and a throttle move on by one job at each fault, and their running jobs end while it lasts."""
    seed = request.config.getoption("--fault-seed") or random.randrange(10**6)

    @contextmanager
    def killed(**options):
        bed.kill_watcher(**options)
        yield

    @contextmanager
    def scheduler_down(kind):
        """The jobs end just before, unseen. Amid it, OAR would give them up, and HTCondor might run them again."""
        with ExitStack() as down:
            with bed.watcher_frozen():
                end_the_running_jobs()
                eventually(lambda: len(bed.cluster.unfinished_from(bed.folder)) == len(ids) - 2 * (turn + 1))
                down.enter_context(bed.cluster.outage(kind))
            yield

    faults = {
        "killed": killed,
        "restarted": lambda: killed(only_python=True),
        "stalled": bed.watcher_stalled,
        "away": bed.work_directory_away,
        "read-only": lambda: bed.read_only(bed.work),
        **{f"scheduler: {kind}": lambda kind=kind: scheduler_down(kind) for kind in bed.cluster.outages},
    }
    order = random.Random(seed).sample(sorted(faults), len(faults))
    with capsys.disabled():
        print(f"\nfaults for waiting jobs on {bed.name}: --fault-seed {seed}: {order}", flush=True)

    def spec(lane, turn, **custom):
        steps = f"echo +{turn} >>{lane}; until [ -e go{turn} ]; do sleep 0.2; done; echo -{turn} >>{lane}"
        return {**bed.spec(steps, **custom), "directory": str(bed.folder)}

    def end_the_running_jobs():
        Path(f"go{turn}").touch()

    def have_reached(steps):
        bed.cli("get_info", "--id", ",".join(ids), code=None)  # which mends what it can
        seen = [Path(lane).read_text().split() if Path(lane).exists() else [] for lane in ("chain", "throttle")]
        assert all(own == steps[: len(own)] for own in seen), f"{seed}: {seen}"
        return seen == [steps] * 2

    turns = range(len(order) + 1)
    chain = [spec("chain", turn, after_ok=f"#{turn - 1}" if turn else None) for turn in turns]
    ids = bed.cli("submit", stdin=chain).column("native_id")
    ids += bed.cli("submit", "--max-running", "1", stdin=[spec("throttle", turn) for turn in turns]).column("native_id")
    steps = [f"{sign}{turn}" for turn in turns for sign in "+-"]
    for turn in turns:
        eventually(lambda turn=turn: have_reached(steps[: 2 * turn + 1]), 200, 1)
        with faults[order[turn]]() if turn < len(order) else nullcontext():
            end_the_running_jobs()
            time.sleep(12)
    assert [record["current_state"] for record in bed.wait(*ids)] == ["COMPLETED"] * len(ids) and have_reached(steps)
    eventually(lambda: not bed.watcher_processes(), 200)


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.whole_cluster
@pytest.mark.timeout(0)
@pytest.mark.at("htcondor", "no-shared-disk", "oar")
def test_fault_run_of_packs(bed, own_sshd, request, capsys):
    """Each sweep is sent again until all of its rows have come to their own end."""
    count, seed, sshd, clients, faults = prepared(bed, own_sshd, request, capsys)
    rows_per_sweep, chance, live, causes = 16, random.Random(seed), set(), Counter()
    Path("runs").mkdir(), Path("runs").chmod(0o777)
    steps = f'echo >>"{bed.folder}/runs/$1"; sleep 0.4; echo "$1" >result; eval "$2"'
    write_program(Path("sim"), f"#!/bin/bash\n{steps}\n")

    def stop_a_pack(own_chance):
        for native_id in own_chance.sample(sorted(live.copy()), min(1, len(live))):
            if bed.name == "htcondor" and own_chance.random() < 0.5:
                with suppress(subprocess.TimeoutExpired):  # the schedd may be frozen
                    vacate = [f"{bed.cluster.bin}/condor_vacate_job", *["-fast"] * own_chance.randint(0, 1), native_id]
                    subprocess.run(vacate, env=bed.cluster.environment, capture_output=True, timeout=10)
            else:
                bed.cli("delete", native_id, code=None)

    def sweep(number, last_commands, is_remote):
        names = [f"{number}-{row}" for row in range(1, rows_per_sweep + 1)]
        table = "name,last\n" + "".join(f"{name},{last}\n" for name, last in zip(names, last_commands))
        group = ("--group", f"{bed.folder.name}-{number}", *(["--url", sshd.url] if is_remote else []))
        flags = ("--each", "-", "--send", "sim", "--pack", "8", "--token", f"t{number}")
        jobs = clients.call("submit", *group, *flags, "--", "./sim", "{name}", "{last}", stdin=table)
        settled = {}
        while len(settled) < rows_per_sweep:
            live.update(ids := {job["native_id"] for job in jobs})
            records = [record for record in clients.call("wait", *group) if not record["resent_as"]]
            live.difference_update(ids)
            assert sorted(record["cells"]["name"] for record in records) == sorted(names), (seed, records)
            for record in records:
                name, end = record["cells"]["name"], (record["current_state"], record["exit_code"])
                if record["exit_code"] is None:
                    assert name not in settled and end[0] != "COMPLETED", (seed, record)
                    causes[record["cause"]] += 1
                    continue
                assert end == ENDS[record["cells"]["last"]], (seed, record)
                assert Path(record["directory"], "result").read_text() == f"{name}\n", (seed, record)
                runs = Path("runs", name).read_text()
                assert settled.setdefault(name, runs) == runs, (seed, record)
            if left := [str(record["array_index"]) for record in records if record["cells"]["name"] not in settled]:
                jobs = clients.call("resubmit", *group, "--row", ",".join(left))

    plans = [
        (n, chance.choices(list(ENDS), k=rows_per_sweep), chance.random() < 0.5) for n in range(count // rows_per_sweep)
    ]
    with faults.going_on((2, 8, [stop_a_pack])), ThreadPoolExecutor(6) as threads:
        list(threads.map(sweep, *zip(*plans)))
    with capsys.disabled():
        print(f"faults {dict(faults.counts)}\nexits {dict(clients.exits)}; rows sent again for {dict(causes)}")
