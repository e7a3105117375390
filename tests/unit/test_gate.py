"""What a restricted key may ask for."""

import json
import shlex

import pytest

from support.scripted.world import spec
from support.seams.command import Verb, gate, job_flag, ls, option, selector, switch, verbs
from support.seams.inputs import script_file
from support.seams.values import Refused

READS = (
    *("get_info --since 1d --until 1h --limit 5 --before 7 --explain", "ls --summary", "wait --ids-from - --follow"),
    *("logs 7 -f --stdout-offset 3", "usage --summary", "doctor", "nodes --state dead", "cluster_info", "accounts"),
    *("ls --errors --row 1-3", "ls --all-attempts", "get_info --rows", "logs --group g --row 2"),
)
CHANGES = (
    *("submit -- id", "submit - --each=-", "run -t 1m -- id", "resubmit 7", "hold 7 --force", "release 7", "delete 7"),
    *(
        "fetch --id 7 --list",
        "fetch --id 7 --to - -- -x",
        "doctor --test-job",
        "fetch --group g --include x --tar --to -",
    ),
)
NAME_A_FILE = (
    *(
        "submit --each t.csv -- id",
        "submit job.sh",
        "run --quiet job.sh",
        "submit --send x -- id",
        "resubmit 7 --send x",
    ),
    *("run --fetch x -- id", "fetch --id 7 x --to dir", "fetch --id 7 x", "delete --ids-from f", "usage --file f"),
    *("usage --plot f", "ls --config f", "ls --url ssh://other", "ls --url=", "fetch --group g", "fetch 7 --to {row}"),
)


def admitted(lines, allowed=verbs.VERBS, **options):
    for line in lines:
        try:
            gate.admit(f"psij-ext {line}", allowed, **options)
        except Refused:
            continue
        yield line


def test_what_each_kind_of_key_may_run():
    lines = (*READS, *CHANGES, *NAME_A_FILE)
    assert tuple(admitted(lines)) == (*READS, *CHANGES)
    assert tuple(admitted(lines, read_only=True)) == READS
    assert tuple(admitted(lines, ["doctor", "delete"])) == ("doctor", "delete 7")
    assert tuple(admitted(lines, ["doctor", "submit", "fetch"], read_only=True)) == ("doctor",)
    assert tuple(admitted(["ls --rows", "ls --errors"], ["ls"])) == ("ls --rows",)


def test_an_option_or_verb_that_is_added_later_is_closed(monkeypatch):
    monkeypatch.setattr(ls.Ls, "later", option("--later"), raising=False)
    monkeypatch.setattr(ls.Ls, "switch", switch("--switch"), raising=False)
    monkeypatch.setattr(ls.Ls, "chosen", selector("--chosen"), raising=False)
    monkeypatch.setattr(ls.Ls, "asked", job_flag("--asked"), raising=False)
    monkeypatch.setattr(ls, "New", type("New", (ls.Ls,), {"about": "a later verb", "examples": ()}), raising=False)
    monkeypatch.setitem(verbs.VERBS, "new", "ls.New")
    assert list(
        admitted(["ls --later x", "ls --later=", "ls --switch", "ls --chosen x", "ls --asked x", "new", "ls"])
    ) == ["ls"]


@pytest.fixture
def through_gate(world, monkeypatch, capsys):
    def call(line, *own, stdin=None):
        verb, _, rest = line.partition(" ")
        monkeypatch.setenv("SSH_ORIGINAL_COMMAND", f"psij-ext {verb} --executor {world.name} {rest}")
        monkeypatch.setattr("sys.argv", ["psij-ext-gate", *own])
        monkeypatch.setattr(Verb, "open_session", lambda _: world.session())
        if stdin:
            monkeypatch.setattr(script_file, "text_of", lambda _: stdin)
        return gate.main(), capsys.readouterr().out

    return call


def test_a_spec_cannot_name_a_file_of_the_gates_host_either(world, through_gate):
    for line, stdin in (
        ("submit -", json.dumps(spec(send="/etc/hostname"))),
        (f"submit --set {world.name}.SEND=/etc/hostname -- id", None),
        ("resubmit --group g --set send=/etc/hostname", None),
        ("submit -", "#OAR --array-param-file /etc/hostname\nid\n"),
    ):
        code, answer = through_gate(line, stdin=stdin)
        assert code == 1 and "this key may not" in answer
    assert not world.cluster.jobs


def test_no_error_goes_where_a_files_bytes_would(through_gate):
    assert through_gate("fetch '--id' '7' 'x' '--to' '-'") == (1, "")


def test_other_users_jobs_are_unknown_to_every_verb(world, through_gate):
    own, other = world.submit()[0], world.submit()[0]
    world.cluster.jobs[other].owner = "bob"
    assert through_gate("get_info --format ids") == (0, f"{own}\n{other}\n")
    for selectors in ("", f"{own} {other}", "--since 1d", "--limit 5"):
        assert through_gate(f"get_info --format ids {selectors}", "--own-jobs") == (0, f"{own}\n")
    for line in (
        *(
            f"{verb} {other}"
            for verb in ("ls", "wait", "logs", "hold", "release", "delete", "resubmit", "fetch --list")
        ),
        *(f"{verb} --owner bob" for verb in ("get_info", "ls", "delete", "usage")),
        *(f"submit --after-ok {other} -- id", f"get_info --before {other}", f"resubmit {own} --after-ok {other}"),
    ):
        code, answer = through_gate(line, "--own-jobs")
        assert code == 1 and "bob" not in answer, line
    assert through_gate("delete --state queued --format ids", "--own-jobs") == (0, f"{own}\n")
    assert len(world.cluster.jobs) == 2 and world.states(other) == ["QUEUED"]


def test_quoted_words_are_read_as_a_shell_would():
    words = ["it's; fine", 'a "b" | c', "$(x)\n"]
    assert gate.admit(f"psij-ext submit -- {shlex.join(words)}", ["submit"]).command == words
