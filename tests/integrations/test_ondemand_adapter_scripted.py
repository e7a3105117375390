"""The Open OnDemand adapter's own decisions, with a scripted psij-ext and a scripted ssh."""

import getpass
import json
import os
import re

import pytest

from support import write_program
from support.cli import validator
from support.ondemand import ADAPTER, AdapterError, Portal
from support.seams.command import VERBS, gate

AWKWARD = "-é 'a' \"b\" $HOME `id`; \\ * \n\udcff"
ARRAY = "array-0123456789ab"
# Each call takes the next reply, and the last one is repeated.
PSIJ_EXT = """#!/bin/bash
cd "${0%/*}" && echo >>count && call=$(wc -l <count)
printf '%s\\0' "$@" >"$call.words" && cat >"$call.stdin"
[ -e "$call.reply" ] && . "./$call.reply" || . ./last.reply
"""
# As sshd does, it gives the words after the host to a shell as one line.
SSH = """#!/bin/bash
while [[ $1 == -* ]]; do options+="$1 $2 " && shift 2; done
echo "$options$1" >"${0%/*}/ssh.options" && shift && printf %s "$*" >"${0%/*}/ssh.line"
exec bash -c "$*"
"""


def record(native_id="1", state="QUEUED", **fields):
    return {"native_id": native_id, "current_state": state, **fields}


def reply(document, code=0, before="", after="", stderr=""):
    """A document that is text is printed as it is."""
    text = document if isinstance(document, str) else json.dumps(document) + "\n"
    return before + text + after, stderr, code


def failure(code, kind, **details):
    return reply({"error": {"kind": kind, "message": f"it is {kind}", **details}}, code)


def outcome(word, native_id="1"):
    return {"native_id": native_id, "outcome": word, "message": f"it is {word}"}


SUBMITTED = reply([{"native_id": "1"}])
LINK_DOWN = reply("", 255, stderr="Connection closed by remote host")


class Scripted(Portal):
    def __init__(self, folder):
        super().__init__(folder, executor="oar")
        write_program(self.bin / "psij-ext", PSIJ_EXT)
        write_program(self.bin / "ssh", SSH)
        self.answer(SUBMITTED)

    def answer(self, *replies):
        for path in self.bin.glob("*.*"):
            path.unlink()
        (self.bin / "count").write_text("")
        for name, (stdout, stderr, code) in [*enumerate(replies, 1), ("last", replies[-1])]:
            (self.bin / f"{name}.out").write_bytes(os.fsencode(stdout))
            (self.bin / f"{name}.err").write_bytes(os.fsencode(stderr))
            end = f"exit {code}" if code >= 0 else f"kill {code} $$"
            (self.bin / f"{name}.reply").write_text(f"cat {name}.out; cat {name}.err >&2; {end}")

    def calls(self):
        """The words of each, and what it had on stdin."""
        numbers = range(1, len((self.bin / "count").read_text()) + 1)
        words = [os.fsdecode((self.bin / f"{number}.words").read_bytes()).split("\0")[:-1] for number in numbers]
        return list(zip(words, [json.loads((self.bin / f"{n}.stdin").read_bytes() or "null") for n in numbers]))

    def sent(self, content="true", **fields):
        """The flags and the spec of a submit."""
        self.submit(content, **fields)
        words, spec = self.calls()[-1]
        validator("spec").validate(spec)
        return dict(word.split("=", 1) for word in words[1:]), spec


@pytest.fixture
def portal(folder):
    return Scripted(folder)


def custom(spec):
    return spec["attributes"]["custom_attributes"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("host", ["", "login"])
def test_text_stays_text(portal, host, locale):
    portal.configure(submit_host=host)
    portal.environment["LC_ALL"] = locale
    texts = dict.fromkeys(("job_name", "workdir", "output_path", "input_path", "accounting_id"), AWKWARD)
    environment = {"A": AWKWARD, "B": "${HOME} $${HOME} ${1}", "C": ""}
    flags, spec = portal.sent(AWKWARD, args=[AWKWARD, ""], job_environment=environment, **texts)
    assert {spec[key] for key in ("script", "name", "directory", "stdin_path")} == {AWKWARD}
    assert (flags["--output"], flags["--error"], spec["arguments"]) == (AWKWARD, AWKWARD, [AWKWARD, ""])
    assert spec["environment"] == {**environment, "B": "$${HOME} $$${HOME} ${1}"}
    if host:
        assert gate.admit(os.fsdecode((portal.bin / "ssh.line").read_bytes()), VERBS).output == AWKWARD


def test_every_field_is_sent(portal):
    _, spec = portal.sent(
        "\ufeffecho\r\n",
        **{"shell_path": "/bin/bash -l", "cores": 4, "gpus_per_node": 2, "wall_time": 90, "queue_name": "q"},
        **{"accounting_id": "a", "reservation_id": "7", "priority": -5, "start_time": 2_000_000_000},
        **{"submit_as_hold": True, "rerunnable": False, "email": "me@example.org", "email_on_started": True},
        **{"after": "2", "afterok": ["3", 4], "afternotok": "5", "afterany": "6"},
    )
    assert spec["script"] == "#!/bin/bash -l\necho\n"
    assert spec["resources"] == {"cpu_cores_per_process": 4, "gpu_cores_per_process": 2}
    assert spec["attributes"].pop("custom_attributes") == {
        **{"hold": True, "rerunnable": False, "priority": -5, "start_time": "2033-05-18T03:33:20Z"},
        **{"email": "me@example.org", "email_on": ["start"]},
        **{"after_start": ["2"], "after_ok": ["3", "4"], "after_not_ok": ["5"], "after_any": ["6"]},
    }
    assert spec["attributes"] == {"duration": 90, "queue_name": "q", "account": "a", "reservation_id": "7"}


def test_the_empty_fields_of_a_form_are_unset(portal):
    names = (
        "workdir email job_name shell_path input_path output_path error_path reservation_id queue_name priority "
        "start_time wall_time accounting_id job_array_request qos gpus_per_node cores native rerunnable afterok"
    )
    boxes = {"submit_as_hold": "0", "email_on_started": "", "email_on_terminated": "false"}
    flags, spec = portal.sent(**dict.fromkeys(names.split(), ""), **boxes)
    assert flags.keys() == {"--executor", "--token", "--output", "--error"}
    bare = {"inherit_environment": False, "environment": {}, "resources": {}, "attributes": {"custom_attributes": {}}}
    assert spec == {"script": "true", **bare}


def test_mail_is_sent_only_for_an_event(portal):
    assert custom(portal.sent(email=["me@example.org", ""])[1]) == {"email": "me@example.org", "email_on": []}
    assert custom(portal.sent(email_on_terminated=True)[1]) == {"email": getpass.getuser(), "email_on": ["end"]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"qos": "high"}, "qos: "),
        ({"email": ["a@example.org", "b@example.org"]}, "email: "),
        ({"native": ["--dry-run"]}, "native: --dry-run is not one of"),
        ({"native": ["job.sh"]}, "native: job.sh is not one of"),
        ({"native": ["--mem"]}, "native: --mem needs a value"),
        ({"native": ["--set", "x"]}, "native: --set needs KEY=VALUE"),
        ({"native": "--name 'x"}, "native: a quote"),
        ({"native": {"a": {"b": 1}}}, "native: a must be"),
        ({"native": ["--group", "g"], "job_array_request": "1-2"}, "native: an array cannot"),
        ({"content": "#OAR --array 3\n"}, "job_array_request: "),
        ({"native": ["--name", "a\0b"]}, "NUL"),
    ],
)
def test_what_cannot_be_honoured_is_named(portal, fields, message):
    with pytest.raises(AdapterError, match=message):
        portal.submit(**fields)
    assert not portal.calls()


def test_native(portal):
    words = ["-c", 2, "--mem=8G", "--queue", "", "--hold", "--set", "type=a", "type=b=c", "--after-ok", "7,8"]
    flags, spec = portal.sent(native=[*words, "-o", "own"], afterok="6", output_path="other")
    assert [flags.get(flag) for flag in ("--cores", "--mem", "--queue", "--error")] == ["2", "8G", None, "own"]
    assert custom(spec) == {"hold": "true", "type": ["a", "b=c"], "after_ok": ["6", "7", "8"]}
    _, spec = portal.sent(native={"request_disk": 5, "+A": '"é"', "type": ["a", "b"], "rank": "", "x": False})
    assert custom(spec) == {"request_disk": "5", "+A": '"é"', "type": ["a", "b"], "x": "false"}


@pytest.mark.parametrize(
    ("content", "fields", "files"),
    [
        ("true", {}, ["job-%jobid%.out", "job-%jobid%.out"]),
        ("true", {"error_path": "e"}, ["job-%jobid%.out", "e"]),
        ("#OAR -O o\n", {}, [None, "job-%jobid%.err"]),
        ("#OAR --stdout=o\n#OAR -E e\n", {"output_path": "own"}, ["own", None]),
        ("cat <<END\n#OAR -O o\nEND\n", {}, ["job-%jobid%.out", "job-%jobid%.out"]),
    ],
)
def test_output_files(portal, content, fields, files):
    flags, _ = portal.sent(content, **fields)
    assert [flags.get("--output"), flags.get("--error")] == files


def test_the_directory_and_the_environment(portal, folder):
    portal.configure(executor="htcondor")
    _, spec = portal.sent(job_environment={"USER": "other"}, workdir="/w")
    login = {"HOME": str(folder), "LOGNAME": getpass.getuser(), "PATH": "${PATH}"}
    assert spec["environment"] == {**login, "USER": "other"}
    assert (spec["inherit_environment"], custom(spec)) == (False, {})
    assert portal.sent(copy_environment=True)[1]["inherit_environment"]
    if os.getuid():
        portal.directory = "/"
        assert portal.sent()[1]["directory"] == "~" and "directory" not in portal.sent("#OAR -d /w")[1]

    portal.configure(submit_host="login")
    _, spec = portal.sent(workdir="/w")
    assert (spec["inherit_environment"], spec["environment"], custom(spec)) == (True, {}, {"create_directory": True})


def test_warnings_go_to_the_portals_log(portal):
    portal.answer(reply([{"native_id": "1"}], stderr="Welcome\npsij-ext: a line is ignored\n"))
    assert (portal.submit(), portal.log) == ("1", "psij-ext: a line is ignored\n")


@pytest.mark.parametrize(
    "doubt",
    [failure(4, "uncertain"), failure(1, "internal", token="t"), LINK_DOWN, reply("", -9), reply('[{"native_id": "')],
)
def test_a_submit_in_doubt_is_repeated_once_with_its_token(portal, doubt):
    portal.answer(doubt, SUBMITTED)
    assert portal.submit() == "1"
    first, second = portal.calls()
    assert first == second and any(word.startswith("--token=") for word in first[0])

    portal.answer(doubt, failure(3, "unreachable"), SUBMITTED)
    with pytest.raises(AdapterError, match="may have gone in"):
        portal.submit()
    assert len(portal.calls()) == 2 and portal.calls()[0] != first


@pytest.mark.parametrize(
    "said",
    [
        "ssh: connect to host login port 22: Connection refused",
        "Welcome\r\nme@login: Permission denied (publickey).\r\n",
        "kex_exchange_identification: read: Connection reset by peer\nConnection reset by 127.0.0.1 port 22",
    ],
)
def test_nothing_was_sent_if_ssh_never_got_in(portal, said):
    portal.answer(reply("", 255, stderr=said))
    with pytest.raises(AdapterError, match="Nothing was sent"):
        portal.submit()
    assert len(portal.calls()) == 1
    portal.answer(
        reply("", 255, stderr=f"{said}\nConnection to login closed by remote host."), reply("", 255, stderr=said)
    )
    with pytest.raises(AdapterError, match="may have gone in"):
        portal.submit()


@pytest.mark.parametrize("refusal", [failure(1, "refused"), failure(2, "bad_input"), failure(3, "unreachable")])
def test_a_refused_submit_is_not_repeated(portal, refusal):
    portal.answer(refusal)
    with pytest.raises(AdapterError, match=r"^it is \w+$"):
        portal.submit()
    assert len(portal.calls()) == 1


def test_the_part_of_an_array_that_went_in_is_deleted(portal):
    in_part = failure(1, "refused", submitted=["1", None], token="t")
    portal.answer(in_part, reply([outcome("done")]))
    with pytest.raises(AdapterError, match="it is refused.*have been deleted"):
        portal.submit(job_array_request="1-2")
    (submit, _), (delete, _) = portal.calls()
    assert delete[0] == "delete" and delete[-1].startswith("--group=array-") and delete[-1] in submit

    portal.answer(in_part, LINK_DOWN)
    with pytest.raises(AdapterError, match="it is refused.*could not be deleted"):
        portal.submit(job_array_request="1-2")


@pytest.mark.parametrize(
    "outage",
    [
        failure(3, "unreachable"),
        failure(2, "bad_input"),
        LINK_DOWN,
        reply([], 255),
        reply([], 1),
        reply([], -9),
        reply(""),
        reply("null\n"),
        reply("{}\n"),
        reply("Disk quota exceeded \udcff\n", stderr="\udcff"),
        reply('[{"native_id": "1", "resourcelist": []\n'),
        reply([record(state="UNKNOWN", reason="no answer")]),
        reply([record(state="COMPLETED"), record("2", "UNKNOWN")]),
        reply([record(state="NEW")]),
    ],
)
def test_an_outage_never_reads_as_completed(portal, outage):
    portal.answer(outage)
    for call, *arguments in (("status", "1"), ("info", ARRAY), ("info_all",), ("delete", "1"), ("cluster_info",)):
        with pytest.raises(AdapterError):
            getattr(portal, call)(*arguments)


@pytest.mark.parametrize(
    "noise", [{"before": "Quota 97 %\n[]\n["}, {"before": '{"a": 1}\n\udcff\x1b[0m', "after": "[]\nbye"}]
)
def test_a_login_script_may_print(portal, noise):
    portal.answer(reply([record(state="ACTIVE", name="é")], **noise), reply([], **noise))
    assert (portal.info("1")["job_name"], portal.status("1")) == ("é", "completed")
    portal.answer(reply({"total_nodes": 2}, **noise), reply({"error": {"message": "it is é"}}, 3, **noise))
    assert portal.cluster_info()["total_nodes"] == 2
    with pytest.raises(AdapterError, match="^it is é$"):
        portal.nodes()


def test_states(portal):
    ended = ("COMPLETED", "FAILED", "CANCELED", "UNKNOWN")
    records = [record(state, state, end_time="2030-01-01T00:00:00+00:00") for state in ended]
    portal.answer(reply([*records, *(record(state, state) for state in ("QUEUED", "HELD", "ACTIVE", "SUSPENDED"))]))
    statuses = [info["status"] for info in portal.info_all(attrs=["id"])]
    assert statuses == ["completed"] * 4 + ["queued", "queued_held", "running", "suspended"]


def test_an_array_is_one_row(portal):
    def member(native_id, state, node):
        return record(native_id, state, group=ARRAY, owner="me", resourcelist=[{"name": node, "procs": 2}])

    members = [member("1", "FAILED", "a"), member("2", "ACTIVE", "b"), member("3", "ACTIVE", "b")]
    portal.answer(reply([*members, record("4", group="sweep", owner="me"), record("5", group=ARRAY, owner="you")]))
    array, plain, others = portal.info_all_each()
    assert (array["id"], array["status"], plain["id"], others["job_owner"]) == (ARRAY, "running", "4", "you")
    assert [(task["id"], task["status"]) for task in array["tasks"]][:2] == [("1", "completed"), ("2", "running")]
    assert [(node["name"], node["procs"]) for node in array["allocated_nodes"]] == [("b", 4)]


def test_another_users_array(portal):
    listing = reply([record("1"), record("2", group=ARRAY)])
    portal.answer(reply([]), listing)
    assert portal.status(ARRAY) == "queued"
    portal.answer(reply([]), listing, reply([outcome("denied", "2")], 1))
    with pytest.raises(AdapterError, match="cannot delete job 2: it is denied"):
        portal.delete(ARRAY)
    assert portal.calls()[-1] == (["delete", "--executor=oar", "--ids-from=-"], ["2"])


def test_a_dependency_on_an_unknown_array_is_refused(portal):
    portal.answer(reply([]))
    with pytest.raises(AdapterError, match=f"knows no job {ARRAY}"):
        portal.submit(afterok=ARRAY)


def test_outcomes(portal):
    portal.answer(reply([outcome(word) for word in ("done", "already", "finished", "unknown")], 1))
    assert portal.delete("1") is None
    portal.answer(reply([outcome("done"), outcome("failed", "2")], 1))
    with pytest.raises(AdapterError, match="cannot release job 2: it is failed"):
        portal.release("1")


def test_each_owner_is_asked_for(portal):
    portal.answer(reply([record("1")]), reply([record("2")]))
    assert [info["id"] for info in portal.info_where_owner_each(["ann", "bob", "ann"])] == ["1", "2"]
    assert [words[-1] for words, _ in portal.calls()] == ["--owner=ann", "--owner=bob"]


def test_history_is_read_page_by_page(portal):
    page = [record(str(number), "COMPLETED") for number in range(1003, 3, -1)]
    pages = reply(page), reply([record("3", "FAILED", cause="time"), record("2", "FAILED"), record("1", "HELD")])
    portal.answer(*pages)
    assert len(portal.info_historic(opts={"from": "now-2days", "to": "2030-01-01"})) == 1002
    assert {"--since=2days", "--until=2030-01-01", "--before=4"} <= set(portal.calls()[1][0])
    portal.answer(*pages)
    assert [info["id"] for info in portal.info_historic(opts={"states": ["to", "PENDING"]})] == ["3", "1"]
    with pytest.raises(AdapterError, match="states: GONE is not one of"):
        portal.info_historic(opts={"states": ["GONE"]})


def test_the_cluster_file(portal, folder):
    portal.answer(reply([]))
    portal.configure(bin=folder / "nowhere", config="a b.ini", submit_host=None)
    with pytest.raises(AdapterError, match="cannot run psij-ext.*nowhere"):
        portal.queues()
    portal.configure(bin_overrides={"psij-ext": portal.bin / "psij-ext"})
    assert (portal.queues(), portal.calls()) == ([], [(["queues", "--executor=oar", "--config=a b.ini"], None)])
    assert not (portal.bin / "ssh.options").exists()

    portal.configure(submit_host="login", bin_overrides={"psij-ext": "env A=1 ~/portal-bin/psij-ext"})
    portal.queues()
    assert re.match("-p 22 .*StrictHostKeyChecking=yes login", (portal.bin / "ssh.options").read_text())
    portal.configure(executor="slurm")
    with pytest.raises(AdapterError, match="executor must be htcondor or oar"):
        portal.queues()


def test_the_readmes_cluster_file(portal, folder):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ADAPTER / "README.md").read_text(), re.S)
    (folder / "clusters.d/testbed.yml").write_text(text.replace("/opt/psij-ext/bin", str(portal.bin)))
    assert (portal.submit(), portal.directive_prefix()) == ("1", "#OAR")
