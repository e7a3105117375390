"""The rows of a table after their submit: choosing them, their cells, their latest attempts and their errors."""

import json
from pathlib import Path

import pytest

from support.cli import validator
from support.scripted.world import spec

TABLE = "lr,seed,name\n0.1,1,a\n0.1,2,b\n9,1,c\n9,2,d\n9,3,e\n"


def sweep(cli, *flags, table=TABLE):
    Path("table.csv").write_text(table)
    words = ("--each", "table.csv", "--group", "g", "--format", "ids", *flags)
    return cli("submit", *words, "--", "/bin/program", "{lr}").split()


def end(world, native_id, code, stderr=b""):
    world.cluster.run(native_id, code)
    world.host.files[world.records(native_id)[0].stderr_path] = stderr


def words_of(table):
    return [line.split() for line in table.splitlines()]


def test_rows_select_in_every_verb(world, cli):
    ids = sweep(cli)
    (plain,) = world.submit()

    def chosen(verb, *words):
        return cli(verb, *words, "--format", "ids").split()

    assert chosen("ls", "--row", "1-2,5") == chosen("get_info", "--row", "1-2", "--row", "5") == [*ids[:2], ids[4]]
    assert chosen("hold", "--group", "g", "--row", "4") == [ids[3]]
    assert chosen("delete", "--row", "2") == [ids[1]]
    assert world.states(*ids, plain) == ["QUEUED", "CANCELED", "QUEUED", "HELD", "QUEUED", "QUEUED"]
    cli("wait", "--group", "g", "--row", "6", code=1)
    assert "no such job" in cli.err
    assert "whose rows" in cli("wait", "--row", "2", code=2)
    assert cli("get_info", "--row", "3", "--columns", "row,lr").split() == ["ROW", "LR", "3", "9"]
    for slip in ("", "3-1", "a", "1,,2", "1%2"):
        assert "--row must be" in cli("delete", "--row", slip, code=2)


def test_a_row_keeps_its_cells_and_is_shown_by_its_latest_attempt(world, cli):
    ids = sweep(cli)
    for native_id, code in zip(ids, (3, 0, 0, 0, 0)):
        end(world, native_id, code, b"first try\n")
    (again,) = cli("resubmit", "--group", "g", "--format", "ids").split()
    end(world, again, 0, b"second try\n")
    rows = json.loads(cli("get_info", "--group", "g", "--rows"))
    validator("rows").validate(rows)
    first = {"row": 1, "cells": {"lr": "0.1", "seed": "1", "name": "a"}, "native_id": again}
    assert rows[0] == {**first, "current_state": "COMPLETED", "exit_code": 0, "cause": None}
    assert [row["native_id"] for row in rows] == [again, *ids[1:]]
    assert cli("ls", "--format", "ids").split() == [*ids[1:], again] and cli("ls", "--errors") == "(none)\n"
    for words in (("ls", "--all-attempts"), ("get_info", "--group", "g")):
        assert cli(*words, "--format", "ids").split() == [*ids, again]
    assert json.loads(cli("ls", ids[0], "--format", "json"))[0]["resent_as"] == again
    assert json.loads(cli("get_info", ids[0]))[0]["resent_as"] == again
    assert json.loads(cli("logs", "--group", "g", "--row", "1"))["stderr"] == "second try\n"
    assert json.loads(cli("logs", ids[0]))["stderr"] == "first try\n"
    assert "stands for 5 jobs" in cli("logs", "--group", "g", code=2)
    assert json.loads(cli("logs", "--group", "g", "--row", "9", code=1))["error"]["code"] == "unknown_id"
    assert "takes one job id" in cli("logs", "--id", ids[0], "--id", ids[1], code=2)


@pytest.mark.parametrize(("change", "selector"), [("--set group=h", "--group g"), ("-n other", "--name sim")])
def test_a_row_whose_successor_has_left_the_selection_is_still_shown(world, cli, change, selector):
    ids = sweep(cli, "-n", "sim", table="lr\n1\n2\n")
    for native_id in ids:
        end(world, native_id, 1)
    cli("resubmit", ids[0], *change.split())
    (again,) = cli("resubmit", ids[1], "--format", "ids").split()
    assert cli("ls", *selector.split(), "--rows", "--format", "ids").split() == [ids[0], again]


def test_a_tables_columns_can_be_shown(world, cli):
    ids = sweep(cli, table="lr,Batch Size,name,twice,twice\n0.1,\x1b[2J,mine,1,2\n")
    assert words_of(cli("ls", "--columns", "row,LR,{batch size},{name},name")) == [
        ["ROW", "LR", "{BATCH", "SIZE}", "{NAME}", "NAME"],
        ["1", "0.1", "\\x1b[2J", "mine", "/bin/program"],
    ]
    assert words_of(cli("ls", "--rows"))[1] == ["1", "0.1", "\\x1b[2J", "mine", ids[0], "QUEUED", "-", "-"]
    for name in ("twice", "rl", "{}"):
        cli("ls", "--columns", name, code=2)
        assert "unknown column" in cli.err


def test_cells_are_for_the_owner_alone(world, cli):
    ids = sweep(cli)
    world.cluster.jobs[ids[0]].owner = "bob"
    assert [bool(record.cells) for record in world.records(*ids[:2])] == [False, True]


def test_errors_are_grouped_by_cause_and_last_line(world, cli):
    ids = sweep(cli)
    end(world, ids[0], 0, b"a warning\n")
    end(world, ids[1], 2)
    end(world, ids[2], 1, b"x" * 100_000 + b"\nTraceback\nValueError: diverged \xff\n\n")
    end(world, ids[3], 1, b"10%\r\x1b[31mValueError: diverged \xff\x1b[0m")
    end(world, ids[4], 4, b"ValueError: diverged \xff\r\n")
    found = json.loads(cli("ls", "--errors", "--format", "json"))
    validator("failures").validate(found)
    assert [(one["count"], one["cause"], [row["row"] for row in one["rows"]]) for one in found] == [
        (3, "exit", [3, 4, 5]),
        (1, "exit", [2]),
    ]
    assert found[0]["error"] == "ValueError: diverged \ufffd" and "code 2" in found[1]["error"]
    assert words_of(cli("ls", "--errors"))[:2] == [
        ["COUNT", "CAUSE", "ROWS", "CELLS", "ERROR"],
        ["3", "exit", "3-5", "lr=9", "seed=1,2,3", "name=c,d,e", "ValueError:", "diverged", "\ufffd"],
    ]
    assert cli("ls", "--errors", "--row", "1-3", "--format", "ids").split() == ids[1:3]


def test_no_job_is_given_a_last_line_that_another_wrote(world, cli):
    world.host.files["/home/alice/secret"] = b"not theirs\n"
    world.host.programs["bash"] = lambda *_: ""
    shared = world.submit(*[{**spec(group="g"), "stderr_path": "/home/alice/all"}] * 2)
    (never_ran,) = world.submit({**spec(group="g"), "stderr_path": "/home/alice/old"})
    for native_id in shared:
        end(world, native_id, 1, b"the other's\n")
    world.host.files["/home/alice/old"] = b"from last year\n"
    world.act("delete", never_ran)
    for selectors in (("--group", "g"), shared[:1]):
        found = json.loads(cli("ls", "--errors", *selectors, "--format", "json"))
        assert found and all(one["error"] == world.records(one["rows"][0]["native_id"])[0].reason for one in found)


@pytest.mark.parametrize(
    "flags", ["--errors --summary", "--errors --rows", "--errors --explain", "--rows --all-attempts"]
)
def test_views_that_contradict_each_other_are_refused(cli, flags):
    cli("ls", *flags.split(), code=2)
    assert flags.split()[1] in cli.err
