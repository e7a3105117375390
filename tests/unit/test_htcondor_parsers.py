"""On captured output; tests/data/htcondor-23.9/INDEX.md says what each job did."""

import json

import pytest
from hypothesis import given

from support import DATA
from support.damage import damaged
from support.seams.htcondor import Printout, ads, eventlog, history
from support.seams.values import Error, Record

LOG = (DATA / "htcondor-23.9/events.log").read_bytes()
HISTORY = (DATA / "htcondor-23.9/history.json").read_bytes()
ENDS = {
    "1.0": ("FAILED", 3, "code 3", 1),
    "2.0": ("FAILED", None, "time limit", 1),
    "3.0": ("COMPLETED", 0, "", 1),
    "4.0": ("FAILED", None, "pool says no", 1),
    "5.0": ("CANCELED", None, "my reason", 1),
    "5.1": ("CANCELED", None, "condor_rm", 2),
}


def from_log(content, submitted="2026-12-25T06:08:06+00:00"):
    eventlog.read(content, jobs := {})
    sure = {job: events for job, events in jobs.items() if not events.doubtful}  # the schedd is asked about the rest
    return {job: events.apply_to(Record(job, "QUEUED", submission_time=submitted)) for job, events in sure.items()}


def from_ads(content):
    found = ads.from_history(ads.parse(content.decode(errors="replace")))
    return {job: ads.record(job, None, ad, now=0) for job, ad in found.items()}


@pytest.mark.parametrize("size", [1, 7, 1000, 10**6])
@pytest.mark.parametrize(
    "printed",
    [
        HISTORY,
        b"Welcome\n,\nto the site\n" + HISTORY,
        HISTORY.replace(b"my reason", "\u00e9\n}\n,\n{\n".encode()),
    ],
    ids=["plain", "banner", "a reason like a gap"],
)
def test_a_list_that_is_read_as_it_comes_is_the_same(printed, size):
    early, unread = [], b""
    for start in range(0, len(printed), size):
        found, unread = ads.parse_beginning(unread + printed[start : start + size])
        early += found
    expected = json.loads(printed[printed.index(b"[\n") :], strict=False)
    assert early + ads.parse(unread.decode()) == expected and len(early) == len(expected) - 1


def test_a_list_that_stops_between_two_ads_is_cut_short():
    found, unread = ads.parse_beginning(HISTORY[: HISTORY.rindex(b"\n,\n") + 3])
    assert found and not ads.has_no_data(unread.decode())
    with pytest.raises(Error, match="cut short"):
        ads.parse(unread.decode())


@pytest.mark.parametrize("job", ENDS)
def test_the_log_and_the_history_tell_the_same_end(job):
    state, code, cause, starts = ENDS[job]
    for record in (from_log(LOG)[job], from_ads(HISTORY)[job]):
        assert (record.current_state, record.exit_code, record.start_count) == (state, code, starts)
        assert cause in (record.reason or "")


def test_a_foreign_jobs_record():
    record = from_ads(HISTORY)["5.0"]
    assert (record.name, record.arguments, record.owner, record.memory) == ("bash", ["-c", "sleep 100"], "alice", None)
    assert (record.dispatch_time, record.wall_time) == ("2026-12-25T06:08:08+00:00", 2)
    assert from_ads(HISTORY)["3.0"].resourcelist == [{"name": "vm", "procs": 8}]


def test_dates_without_year_or_zone():
    log = (
        b"000 (007.000.000) 12/31 23:59:40 Job submitted from host: <x>\n...\n"
        b"001 (007.000.000) 12/31 23:59:50 Job executing on host: <x>\n...\n"
        b"005 (007.000.000) 01/01 00:00:20 Job terminated.\n\t(0) Abnormal termination (signal 11)\n...\n"
    )
    record = from_log(log, "2027-01-01T07:59:40+00:00")["7.0"]
    assert (record.wall_time, record.end_time, record.exit_code) == (30, "2027-01-01T08:00:20+00:00", 139)


def test_unknown_words():
    odd = [
        {"JobStatus": 42},
        {"JobStatus": 5, "HoldReasonCode": 9999, "HoldReason": "new"},
        {"JobStatus": 4},
        {"JobStatus": 1},
    ]
    text = json.dumps([{"ClusterId": 1, "ProcId": proc, **ad} for proc, ad in enumerate(odd)], indent=0)
    records = [from_ads(text.encode())[f"1.{proc}"] for proc in range(4)]
    assert [(r.current_state, r.native_state) for r in records] == [
        *[("UNKNOWN", "42"), ("HELD", "Held"), ("UNKNOWN", "Completed"), ("QUEUED", "Idle")]
    ]
    assert "9999" in records[1].reason


def test_a_cut_event_with_another_glued_on_is_no_end():
    whole = b"005 (001.001.000) 2026-12-25 06:08:08 Job terminated.\n\t(1) Normal termination (return value 0)\n...\n"
    for length in range(1, len(whole) - 10):
        records = from_log(whole.replace(b"001.001", b"001.000")[:length] + whole)
        assert "1.0" not in records or not records["1.0"].ended


@given(damaged(LOG))
def test_a_damaged_log_gives_no_false_end(content):
    for job, record in from_log(content).items():
        if record.current_state == "COMPLETED" or record.exit_code is not None:
            assert (record.current_state, record.exit_code) == ENDS[job][:2]
        elif record.ended and job in ENDS:
            assert record.current_state == ENDS[job][0]


@given(damaged(HISTORY))
def test_damaged_ads_give_an_error_or_no_false_end(content):
    try:
        records = from_ads(content)
    except Error:
        return
    assert all(
        ENDS.get(job, ["COMPLETED"])[0] == "COMPLETED" for job, r in records.items() if r.current_state == "COMPLETED"
    )


VALUES = "5 1 0 9 9 9 1 2 2 3 3 3 false undefined undefined 1.0 0.0 0.0 0 4 2 undefined 9 undefined 60 undefined 1 0 0"
FIELDS = ["Owner=a", "Cmd=b", "Iwd=c", *map("=".join, zip(history.NUMBERS, VALUES.split()))]
ROWS = ("MARK".join(["", *FIELDS]) + "KRAM\n").encode() * 3


@given(damaged(ROWS))
def test_damaged_history_rows_give_an_error_or_no_false_end(content):
    def parse(*pieces):
        return list(map(history.entry_of, Printout(history.TEXTS, history.NUMBERS, "MARK").parse(pieces)))

    assert [entry.row.State for entry in parse(ROWS[:50], ROWS[50:])] == ["FAILED"] * 3
    try:
        entries = parse(content)
    except Error:
        return
    assert all(entry.row.State != "COMPLETED" for entry in entries if entry)


@pytest.mark.parametrize(
    ("given", "group"),
    [
        ({"AccountingGroup": "group_cms.alice"}, "group_cms"),
        ({"AccountingGroup": "group_cms"}, "group_cms"),
        ({"AccountingGroup": "group_cms.prod.jane.doe", "Owner": "jane.doe"}, "group_cms.prod"),
        ({"AccountingGroup": "group_cms.robot.1@uni.example", "AcctGroupUser": "robot.1"}, "group_cms"),
        ({"AccountingGroup": "group_cms.robot"}, "group_cms"),
        ({"AccountingGroup": "robot", "AcctGroupUser": "robot"}, None),
        ({"AccountingGroup": "group_cms.alice", "AcctGroup": "named"}, "named"),
    ],
)
def test_the_group_however_it_was_given(given, group):
    assert ads.record("1.0", None, {"JobStatus": 1, "Owner": "alice", **given}, 0).account == group
