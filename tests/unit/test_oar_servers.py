"""Each scenario that was captured on a live OAR 2.6 and 3, against the true outcome in its INDEX.md."""

import json
import re
import subprocess
from datetime import datetime

import pytest

from support import DATA
from support.scripted.host import FakeClock, ScriptedHost
from support.scripted.world import World, spec
from support.seams.command import JobInput, verbs
from support.seams.features import Batch, Planner, Selection, ask, find
from support.seams.oar import Client, OARSettings, OarTools, nodes, parse
from support.seams.values import Misconfigured, Refused, Request, Unreachable, Unsupported

BOTH = pytest.mark.parametrize("version", ["oar-2.6", "oar-3"])


def text(version, name):
    return (DATA / version / name).read_text()


class Replay:
    """oarstat at a moment when the jobs of these scenarios stood as they were captured."""

    def __init__(self, version, *scenarios):
        self.version = version
        self.answers = {"-f": {}, "-s": {}, "-e": {}}
        for scenario in scenarios:
            for option, kind in (("-f", "full"), ("-s", "state"), ("-e", "events")):
                self.answers[option].update(json.loads(text(version, f"{scenario}.{kind}.json")))
        #: OAR's table of jobs, which also has those that it does not print.
        self.table = dict(self.answers["-f"])
        self.first_id = next(iter(self.answers["-s"]), None)
        self.host = ScriptedHost(FakeClock(), {"oarstat": self.oarstat})
        self.client = Client(OARSettings(), self.host, self.host.clock)

    def _selected(self, arguments):
        ids = [word for before, word in zip(arguments, arguments[1:]) if before == "-j"]
        if "--array" in arguments:
            array = int(arguments[arguments.index("--array") + 1])
            ids = [job_id for job_id, job in self.table.items() if job["array_id"] == array]
        if found := re.search(r"resubmit_job_id IN \(([0-9,]+)\)", arguments[-1]):
            return [job_id for job_id in ids if str(self.table[job_id]["resubmit_job_id"]) in found[1].split(",")]
        if found := re.search(r"BETWEEN (\d+) AND (\d+)", arguments[-1]):
            later = [job for job in self.table.values() if int(found[1]) <= job["id"] <= int(found[2])]
            return [job_id for job_id in ids if any(job["resubmit_job_id"] == int(job_id) for job in later)]
        return ids

    def oarstat(self, arguments, _):
        if arguments == ["-V"]:
            return text(self.version, "version.txt")
        if "-J" not in arguments:
            return text(self.version, "default-walltime.txt").replace("id: 1\n", f"id: {arguments[-1]}\n")
        option = next((word for word in arguments if word in ("-s", "-e", "-p")), "-f")
        known = self.answers.get(option, {})
        return json.dumps({job_id: known[job_id] for job_id in self._selected(arguments) if job_id in known})

    def record(self, native_id=None):
        native_id = native_id or self.first_id
        return ask(self.client.jobs, [native_id]).by_id[native_id]


@BOTH
@pytest.mark.parametrize(
    ("scenario", "state", "exit_code", "cause", "duration", "starts"),
    [
        ("success", "COMPLETED", 0, None, 7200, 1),
        ("exit3", "FAILED", 3, "exit", 7200, 1),
        ("running", "ACTIVE", None, None, 3600, 1),
        ("waiting", "QUEUED", None, None, 1800, 0),
        ("cancelled-running", "CANCELED", None, "removed", 3600, 1),
        ("walltime", "FAILED", None, "time", 20, 1),
    ],
)
def test_outcomes(version, scenario, state, exit_code, cause, duration, starts):
    found = Replay(version, scenario).record()
    assert (found.current_state, found.exit_code, found.cause) == (state, exit_code, cause)
    assert (found.duration, found.start_count, found.owner) == (duration, starts, "oar3user")
    assert found.ended == (state not in ("ACTIVE", "QUEUED"))


# Read off the files with `date -u -d @SECONDS`.
@pytest.mark.parametrize(
    ("version", "scenario", "started", "ended", "seconds"),
    [
        ("oar-2.6", "success", "17:45:27", "17:45:29", 2),
        ("oar-2.6", "walltime", "17:45:27", "17:45:57", 30),
        ("oar-2.6", "cancelled-running", "17:46:40", "17:46:51", 11),
        ("oar-2.6", "cancelled-waiting", None, "17:46:46", None),
        ("oar-2.6", "waiting", None, None, None),
        ("oar-3", "success", "17:46:25", "17:46:30", 5),
        ("oar-3", "walltime", "17:46:25", "17:47:07", 42),
        ("oar-3", "cancelled-running", "17:48:21", "17:49:03", 42),
        ("oar-3", "cancelled-waiting", None, "17:48:37", None),
        ("oar-3", "waiting", None, None, None),
    ],
)
def test_times(version, scenario, started, ended, seconds):
    found = Replay(version, scenario).record()
    expected = [time and f"2026-12-25T{time}+00:00" for time in (started, ended)]
    assert [found.dispatch_time, found.end_time, found.wall_time] == [*expected, seconds]


@pytest.mark.parametrize(("version", "time"), [("oar-2.6", "18:46:42"), ("oar-3", "18:48:22")])
def test_a_waiting_job_says_when_it_should_start(version, time):
    assert f"2026-12-25T{time}" in Replay(version, "waiting").record().reason


@BOTH
def test_a_job_that_is_cancelled_while_it_waits_is_not_lost(version):
    known, later = Replay(version, "waiting").record(), Replay(version, "cancelled-waiting")
    for found in (later.record(), ask(later.client.jobs, [known], brief=True)[0].record):
        assert (found.current_state, found.cause, found.start_count) == ("CANCELED", "removed", 0)
    assert later.client.jobs.lookup(["999"]) == {}


def test_oar_3_does_not_take_a_prediction_for_the_run_of_a_deleted_job():
    """It still prints the job until its next scheduling pass, with the predicted start as both times."""
    replay = Replay("oar-3", "waiting", "cancelled-waiting")
    job = replay.answers["-f"]["15"]
    job.update(state="Error", stop_time=job["start_time"])
    found = replay.record()
    assert (found.current_state, found.dispatch_time, found.end_time) == ("CANCELED", None, "2026-12-25T17:48:37+00:00")


def test_the_work_directory_describes_a_job_that_oar_3_hides(folder):
    world, replay = World("oar"), Replay("oar-3", "cancelled-waiting")
    ids = world.submit(*[{**spec(), "name": f"step {number}"} for number in range(1, 17)])
    world.clock.sleep(1)
    assert ids[14] == "15" and world.submit() == ["17"]
    world.host.programs["oarstat"] = replay.oarstat
    (found,) = world.records("15")
    assert (found.current_state, found.name, found.owner, found.origin.member) == ("CANCELED", "step 15", "alice", 14)


@BOTH
@pytest.mark.parametrize(
    ("first", "then", "state"),
    [
        ("exit99-resubmitted", "exit99-successor", "COMPLETED"),
        ("besteffort-preempted", "besteffort-successor", "COMPLETED"),
        ("besteffort-preempted", "besteffort-successor-waiting", "QUEUED"),
    ],
)
def test_a_successor_is_followed(version, first, then, state):
    replay = Replay(version, first, then)
    found = replay.record()
    assert (found.current_state, found.native["resubmitted_as"]) == (state, list(replay.answers["-s"])[1:])
    assert (found.start_count, found.ended) == ((2, True) if state == "COMPLETED" else (1, False))
    assert (found.dispatch_time is None) == (state == "QUEUED")


def test_exit_99_with_no_successor_is_a_failure_on_oar_3():
    found = Replay("oar-3", "exit99-resubmitted").record()
    assert (found.current_state, found.exit_code) == ("FAILED", 99)


def test_each_member_gets_its_own_successor_although_oar_3_prints_neither():
    replay = Replay("oar-3", "exit99-resubmitted")
    first = replay.table["6"]
    replay.answers["-f"]["7"] = replay.table["7"] = {**first, "id": 7, "name": "second"}
    for job_id, replaces, word in ((8, 0, "Error"), (20, 7, "Hold"), (21, 6, "Waiting")):
        replay.table[str(job_id)] = {"id": job_id, "array_id": 6, "resubmit_job_id": replaces}
        replay.answers["-s"][str(job_id)] = word
    found = ask(replay.client.jobs, ["6", "7"]).records
    assert [(r.name, r.current_state, r.native["resubmitted_as"]) for r in found] == [
        ("exit99", "QUEUED", ["21"]),
        ("second", "HELD", ["20"]),
    ]


def test_an_ended_job_costs_one_query_on_oar_2():
    replay = Replay("oar-2.6", "walltime")
    replay.record()
    assert replay.host.commands("oarstat") == [["-f", "-J", "-j", "5"]]


def test_oar_3_is_given_no_path_with_a_backslash():
    with pytest.raises(Unsupported, match="^work_directory: .*backslash"):
        Replay("oar-3").client.submitter().files(Batch("/a\\b", [Request("true")], [()], {}))


def test_oar_3_refuses_a_start_time_by_name():
    with pytest.raises(Unsupported, match="^start_time: .*reservation"):
        Replay("oar-3").client.submitter().plan(Request("true", start_time=2_000_000_000))


@BOTH
def test_a_sleeping_node_is_told_from_an_absent_one(version):
    hosts = parse.by_host(text(version, "oarnodes-standby.json"))

    def states(now):
        return [nodes.node(name, hosts[name], "gpu", now)[1:4] for name in sorted(hosts)]

    assert states(1_800_000_000) == [("alive", "Alive", 8), ("standby", "Absent (standby)", 8)]
    assert states(2_147_483_647)[1] == ("absent", "Absent", 8)


@BOTH
def test_device_paths_become_numbers(version):
    devices = nodes.gpu_devices(parse.by_host(text(version, "oarnodes-busy.json")), "gpu")
    assert devices == {"127.0.0.2": {"1": "0", "2": "1"}, "127.0.0.3": {"3": "0", "4": "1"}}


@pytest.mark.parametrize(
    ("gpudevice", "number"),
    [(3, "3"), ("/dev/nvidia12", "12"), ("/dev/dri/card1,/dev/nvidia2", "2"), ("/dev/dri/card1", "0"), ("", "0")],
)
def test_other_ways_to_name_a_device(gpudevice, number):
    assert nodes.gpu_devices({"node": [{"gpu": 7, "gpudevice": gpudevice}]}, "gpu") == {"node": {"7": number}}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (1, "No Perl JSON module is available on the system. If required, ask your admin to install one.\n"),
        (2, "No Perl JSON module is available at /usr/share/perl5/OAR/Nodes.pm line 36.\n"),
    ],
)
def test_a_missing_json_module_is_no_outage(code, said):
    host = ScriptedHost(FakeClock(), dict.fromkeys(("oarstat", "oarnodes"), lambda *_: (code, "", said)))
    client = Client(OARSettings(), host, host.clock)
    for query in (lambda: client.jobs.lookup(["1"]), client.site().nodes):
        with pytest.raises(Misconfigured, match="JSON module is missing.*libjson-perl") as raised:
            query()
        assert not raised.value.transient


def captured(name, code=0):
    stderr = DATA / "oar-3" / f"{name}.stderr"
    return code, text("oar-3", f"{name}.txt"), stderr.read_text() if stderr.exists() else ""


def oar_3_with(**programs):
    """Its oarstat gives the version, and leaves all else to the one that is given."""
    world, oarstat = World("oar"), programs.pop("oarstat", None)
    world.host.programs.update(programs)
    world.host.programs["oarstat"] = lambda words, _: captured("version") if words == ["-V"] else oarstat(words)
    return world


def test_oar_3_rejects_a_reservation_and_exits_0(caplog):
    booking = spec(reservation="2030-01-01 00:00:00")
    assert oar_3_with(oarsub=lambda *_: captured("reservation-granted")).submit(booking) == ["749"] and not caplog.text
    with pytest.raises(Refused, match="This advance reservation cannot run"):
        oar_3_with(oarsub=lambda *_: captured("reservation-rejected")).submit(booking)


def test_a_delete_is_not_done_while_oar_3s_server_is_down():
    answers = iter([captured("oardel-server-down"), captured("oardel-again", 6)])
    world = oar_3_with(
        oardel=lambda *_: next(answers),
        oarstat=lambda words: captured("state-server-down" if "-s" in words else "coloured"),
    )
    assert world.act("delete", "751") == ["failed"] and not list(answers)


def test_jobs_with_two_sizes_to_choose_from_go_one_by_one_as_oar_3_has_no_such_array():
    world = World("oar")
    assert len(world.submit(*[spec(resource=["/core=1", "/core=2"])] * 2)) == len(world.host.commands("oarsub")) == 2


def test_oar_3s_colours_are_passed_over():
    (record,) = oar_3_with(oarstat=lambda words: captured("coloured")).records("751")
    assert (record.current_state, record.executable) == ("HELD", "true")


class History:
    """OAR 3's oarstat over so many copies of a captured job. It takes the SQL's bound and limit, and counts records."""

    def __init__(self, count, *, hides_some=False):
        self.count, self.hides_some, self.largest, self.printed = count, hides_some, 0, 0
        self.job = {**json.loads(text("oar-3", "success.full.json"))["9"], "user": "alice", "stop_time": 1_800_000_000}

    def __call__(self, words):
        ids = range(self.count, 0, -1) if "-g" in words else ()
        if "AND NOT (" in words[-1]:
            ids = ids[: self.hides_some]
        elif found := re.search(r"job_id < ([0-9]+) ORDER BY job_id DESC LIMIT ([0-9]+)", words[-1]):
            ids = [number for number in ids if number < int(found[1])][: int(found[2])]
        self.largest, self.printed = max(self.largest, len(ids)), self.printed + len(ids)
        return json.dumps({number: {**self.job, "id": number} for number in ids})


def test_a_page_on_oar_3_reads_as_much_among_6000_jobs_as_among_60():
    histories = [History(60), History(6000)]
    for history in histories:
        page = oar_3_with(oarstat=history).find(since=1, with_ended=True, limit=5).records
        assert [int(record.native_id) for record in page] == list(range(history.count, history.count - 5, -1))
    assert histories[0].printed == histories[1].printed == 20


@pytest.mark.parametrize("hides_some", [False, True])
def test_an_export_on_oar_3_goes_in_pages_and_says_if_it_is_not_whole(caplog, hides_some):
    history = History(2500, hides_some=hides_some)
    session = oar_3_with(oarstat=history).session()
    assert [entry.row.ClusterId for entry in session.scheduler.history([], None, None)] == list(range(2500, 0, -1))
    assert history.largest == 1000 and ("the export is not whole" in caplog.text) == hides_some
    find(session, Selection(since=1, with_ended=True, limit=5))
    assert ("the listing is not whole" in caplog.text) == hides_some


# In Paris, 02:00 to 03:00 came twice on 25 October 2026: from 00:00 and from 01:00 UTC.
@pytest.mark.parametrize(
    ("utc", "given"), [("00:30", "02:30"), ("01:00", "03:00"), ("01:40", "03:00"), ("02:10", "03:10")]
)
def test_a_start_time_in_the_hour_that_comes_twice_is_not_early(utc, given):
    def date(words, _):
        return subprocess.check_output(words[2:], env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}, text=True)

    tools = OarTools(ScriptedHost(FakeClock(), {"env": date}), OARSettings())
    epoch = int(datetime.fromisoformat(f"2026-10-25T{utc}+00:00").timestamp())
    assert tools.local_time(epoch) == f"2026-10-25 {given}:00"


@pytest.mark.parametrize(("version", "line", "output"), [("oar-2.6", "a", None), ("oar-3", "a#b", "/%jobname%")])
def test_a_job_script_means_what_it_does_to_the_sites_own_oar(folder, version, line, output):
    world = World("oar")
    world.host.programs["oarstat"] = lambda *_: text(version, "version.txt")
    (folder / "lines").write_text("# none\na#b\n")
    (folder / "job.sh").write_text("#OAR --array-param-file lines\n#OAR -d /\n#OAR -O %jobname%\n")
    session = world.session()
    (request,) = JobInput(verbs.parse(["submit", "job.sh"]), world.settings, session).requests
    assert (request.parameter_line or request.arguments[0]) == line
    assert Planner(world.scheduler(), world.clock, [request]).requests[0].stdout_path == output


def test_a_listing_says_what_it_may_lack_if_a_wrapper_refuses_to_tell_the_version(caplog):
    world = World("oar")
    world.host.programs["oarstat"] = lambda words, _: (1, "", "not allowed") if "-V" in words else ""
    assert world.scheduler().jobs.unfinished(None) == [] and "may lack jobs" in caplog.text


def test_a_listing_fails_if_the_search_for_hidden_successors_does():
    replay = Replay("oar-3", "exit99-resubmitted")
    replay.host.programs["oarstat"] = lambda words, _: (
        (1, "", "connection refused") if "SELECT resubmit_job_id" in words[-1] else replay.oarstat(words, _)
    )
    with pytest.raises(Unreachable, match="connection refused"):
        replay.client.jobs.unfinished(None)


def test_a_successor_that_oar_3_does_not_print_is_listed():
    replay = Replay("oar-3", "exit99-resubmitted")
    replay.table["7"], replay.answers["-s"]["7"] = {"id": 7, "array_id": 6, "resubmit_job_id": 6}, "Waiting"
    replay.host.programs["oarstat"] = lambda words, _: replay.oarstat(
        ["-j", "6", *words] if "SELECT resubmit_job_id" in words[-1] else words, _
    )
    paged = [record for records, _ in replay.client.jobs.in_steps(None, 1, None, 5) for record in records]
    for listed in (replay.client.jobs.unfinished(None), paged):
        assert [(record.native_id, record.current_state) for record in listed] == [("6", "QUEUED")]
