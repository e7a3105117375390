"""The names of the first release. Each test fails if one goes, and none minds an addition."""

import inspect
import json
import re
import signal
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import psij
import pytest

import psij_ext
from support import CHECKOUT, eventually
from support.cli import command_line

CLASSES = "Record Outcome State UsageRow SubmitError HTCondorExecutor HTCondorConfig OARExecutor OARConfig"
CLASS_PREFIXES = {"htcondor": "HTCondor", "oar": "OAR"}
PROGRAMS = ("psij-ext", "psij-ext-ood", "psij-ext-gate")
#: The required arguments, then the others with their defaults, all in order.
METHODS = {
    "__init__": ([], {"url": None, "config": None}),
    "submit": (["job"], {"token": None}),
    "submit_many": (["jobs"], {"token": None}),
    "attach": (["job", "native_id"], {}),
    "list": ([], {}),
    "info": ([], {"jobs": None, "owner": None}),
    "cancel": (["job"], {}),
    "cancel_many": (["jobs"], {}),
    "hold": (["job"], {"force": False}),
    "release": (["job"], {}),
    "render": (["job"], {}),
    "cluster_info": ([], {}),
    "nodes": ([], {"state": None}),
    "accounts": ([], {}),
    "queues": ([], {}),
    "usage": ([], {"since": None, "until": None, "owner": None, "files": (), "paths": "hash"}),
}

RECORD = """native_id current_state native_state reason exit_code signal name owner account queue_name submit_host
    executable arguments directory stdout_path stderr_path node_count process_count cpu_cores gpus memory array_index
    start_count resourcelist wall_time duration cpu_time submission_time dispatch_time end_time native"""
OUTCOME = "native_id outcome message"
USAGE = """Owner AcctGroup JobUniverse ClusterId ProcId QDate JobStartDate CompletionDate RequestCpus RequestMemory
    MemoryUsage RequestDisk DiskUsage_RAW ExitCode ExitBySignal ExitSignal RequestWalltime RemoteWallClockTime
    RemoteSysCpu RemoteUserCpu Cmd TransferOutput Iwd State RequestGpus"""
STATES = "QUEUED HELD ACTIVE SUSPENDED COMPLETED FAILED CANCELED UNKNOWN"

COMMON_FLAGS = "--help --version --executor --url --config --quiet --format"
SELECTORS = "--id --ids-from --owner --state"
VERBS = {
    "submit": "--array --token --dry-run --wait",
    "get_info": SELECTORS,
    "hold": f"{SELECTORS} --dry-run --force",
    "release": f"{SELECTORS} --dry-run",
    "delete": f"{SELECTORS} --dry-run",
    "wait": f"{SELECTORS} --timeout --follow",
    "logs": "--id --tail",
    "cluster_info": "",
    "nodes": "--state",
    "accounts": "",
    "queues": "",
    "usage": "--since --until --owner --file --paths --summary --plot",
    "doctor": "",
}

#: Each setting's default, another value as an INI file has it, and that value as Python has it.
COMMON_SETTINGS = {
    "keep_days": (30, "7", 7),
    "bin": (None, "/opt/bin", "/opt/bin"),
    "bin_overrides": ({}, '{"tool": "/opt/tool"}', {"tool": "/opt/tool"}),
    "environment": ({}, "\n  A = b", {"A": "b"}),
    "submit_host": (None, "me@localhost", "me@localhost"),
    "ssh_command": (("ssh",), "ssh -F file", ("ssh", "-F", "file")),
    "strict_host_checking": (None, "false", False),
    "command_timeout": (60, "5", 5),
    "default_duration": (None, "1:00:00", 3600),
    "additional_attributes": ({}, "\n  comment = hi", {"comment": "hi"}),
    "cluster": (None, "north", "north"),
    "portal_listing": ("all", "own", "own"),
}
SETTINGS = {
    "htcondor": {
        **COMMON_SETTINGS,
        "poll_interval": (35, "9", 9),
        "schedd": (None, "main", "main"),
        "pool": (None, "localhost:9618", "localhost:9618"),
        "default_universe": ("vanilla", "local", "local"),
        "default_docker_image": (None, "debian", "debian"),
        "user_group_map": (None, "/opt/map", "/opt/map"),
        "memory_per_core": (2**30, "512M", 2**29),
        "file_transfer": ("auto", "spool", "spool"),
        "hold_grace": (60, "5", 5),
    },
    "oar": {
        **COMMON_SETTINGS,
        "poll_interval": (6, "9", 9),
        "core_property": ("core", "resource_id", "resource_id"),
        "gpu_property": ("gpu", "card", "card"),
        "memory_property": (None, "mem", "mem"),
        "remote_shell": (("oarsh",), "ssh -x", ("ssh", "-x")),
        "queues": ((), "a, b", ("a", "b")),
        "accounts": ((), "c", ("c",)),
    },
}

#: The live tests hold every answer to these schemas, so a key that a schema requires is a key that is printed.
KEYS = {
    "record": RECORD,
    "record/resourcelist": "name procs",
    "outcomes": OUTCOME,
    "usage": USAGE,
    "submitted": "native_id",
    "dry-run": "jobs rendered",
    "logs": "stdout stderr stdout_path stderr_path",
    "cluster_info": "active_nodes total_nodes active_processors total_processors active_gpus total_gpus",
    "nodes": "name state native_state processors active_processors gpus active_gpus",
    "names": "name cluster",
    "doctor": "check ok detail remedy",
    "error/error": "kind message",
    "summary": """by name jobs failures core_hours memory_used_mib memory_requested_mib cpu_used_hours
        cpu_requested_hours time_used_hours time_requested_hours""",
}
OPTIONAL_KEYS = {
    "error/error": "token submitted",
    "spec": """executable script shell arguments name directory environment inherit_environment stdin_path stdout_path
        stderr_path pre_launch post_launch launcher resources attributes""",
    "spec/resources": """node_count process_count processes_per_node cpu_cores_per_process gpu_cores_per_process
        exclusive_node_use memory""",
    "spec/attributes": "duration queue_name account project_name reservation_id custom_attributes",
}
WORDS = {
    "record/current_state": STATES,
    "outcomes/outcome": "done already finished planned unknown denied failed",
    "error/error/kind": "refused unsupported internal bad_input unreachable uncertain timeout",
    "nodes/state": "alive draining suspected absent dead",
    "usage/State": "COMPLETED FAILED CANCELED UNKNOWN",
    "summary/by": "owner group",
}

each_scheduler = pytest.mark.parametrize("scheduler", CLASS_PREFIXES)


def missing(released, today):
    return set(released.split()) - set(today)


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def words_of(text):
    return re.findall(r"[\w-]+", text)


def schema(path):
    """The part of a shipped schema that `FILE/KEY/KEY` names. A list stands for its items."""
    name, *keys = path.split("/")
    part = json.loads((resources.files("psij_ext") / "schemas" / f"{name}.json").read_text())
    if name == "spec":
        part = part["$defs"]["spec"]
    for key in keys:
        part = part.get("items", part)["properties"][key]
    return part.get("items", part)


def test_classes():
    for name in CLASSES.split():
        assert inspect.isclass(getattr(psij_ext, name))
    assert re.match(r"[0-9]+\.[0-9]+", psij_ext.__version__)


def test_exceptions():
    assert issubclass(psij_ext.SubmitError, psij.SubmitException)
    assert not missing("message transient kind token submitted", dir(psij_ext.SubmitError("why")))


@each_scheduler
def test_psij_finds_the_executor(folder, scheduler):
    executor = psij.JobExecutor.get_instance(scheduler)
    assert type(executor) is getattr(psij_ext, f"{CLASS_PREFIXES[scheduler]}Executor")
    assert isinstance(executor.config, getattr(psij_ext, f"{CLASS_PREFIXES[scheduler]}Config"))
    assert executor.name == scheduler


@each_scheduler
def test_methods_take_their_arguments(scheduler):
    executor = getattr(psij_ext, f"{CLASS_PREFIXES[scheduler]}Executor")
    for method, (required, optional) in METHODS.items():
        signature = inspect.signature(getattr(executor, method))
        released = [*((name, signature.empty) for name in required), *optional.items()]
        today = list(signature.parameters.values())[1 : len(released) + 1]
        assert [p.name for p in today] == [name for name, _ in released], method
        assert {p.name: p.default for p in today if p.name in optional} == optional, method
        assert all(p.kind == p.POSITIONAL_OR_KEYWORD for p in today), method
        signature.bind("self", *required)  # raises if a new argument has no default


def test_fields_keep_their_places():
    for row, fields in ((psij_ext.Record, RECORD), (psij_ext.Outcome, OUTCOME), (psij_ext.UsageRow, USAGE)):
        assert list(row._fields[: len(fields.split())]) == fields.split()
    record = psij_ext.Record("1", "FAILED", native={"psij_batch": "/batch"})
    assert (record.ended, record.batch) == (True, "/batch")
    assert not missing(RECORD, record.to_json())
    assert [psij_ext.Outcome("1", word, "").ok for word in ("done", "denied")] == [True, False]


def test_states():
    assert [getattr(psij_ext.State, name) for name in STATES.split()] == STATES.split()
    groups = {"WAITING": "QUEUED HELD", "STARTED": "ACTIVE SUSPENDED", "FINAL": "COMPLETED FAILED CANCELED"}
    for group, states in groups.items():
        assert not missing(states, getattr(psij_ext.State, group))


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program):
    installed = {point.name: point for point in metadata.distribution("psij-ext").entry_points}
    assert callable(installed[program].load())
    assert python(CHECKOUT / "scripts" / program, "--version") == f"psij-ext {psij_ext.__version__}\n"


def test_the_overview_lists_the_verbs():
    assert not missing(" ".join(VERBS), words_of(python("-m", "psij_ext", "--help")))


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_its_script_and_flags(verb):
    text = python(CHECKOUT / f"scripts/{verb}.py", "--help")
    # Only where a flag is defined: another flag's help may name it too.
    defined = words_of(" ".join(re.findall(r"(?m)^  (-\S.*?)(?:  |$)", text)))
    choices = "csv jsonl legacy table owner hash drop" if verb == "usage" else "json table"
    assert not missing(f"{COMMON_FLAGS} {VERBS[verb]}", defined)
    assert not missing(choices, words_of(text))


def test_the_gate_has_its_flags():
    text = python(CHECKOUT / "scripts/psij-ext-gate", "--help")
    assert not missing("--help --version --allow --config", words_of(text))


@each_scheduler
def test_settings(folder, scheduler):
    config, settings = getattr(psij_ext, f"{CLASS_PREFIXES[scheduler]}Config"), SETTINGS[scheduler]
    defaults, texts, values = ({name: row[column] for name, row in settings.items()} for column in range(3))

    def read(made):
        return {name: getattr(made, name) for name in settings}

    Path("given.ini").write_text(f"[{scheduler}]\n" + "".join(f"{name} = {text}\n" for name, text in texts.items()))
    assert read(config()) == defaults
    assert read(config(config_file="given.ini")) == values
    assert read(config(**values)) == values

    assert (config().launcher_log_file, config().work_directory) == (None, folder / ".psij/work")
    paths = {"launcher_log_file": folder / "log", "work_directory": folder / "work"}
    for made in (config(*paths.values()), config(**paths)):
        assert {name: getattr(made, name) for name in paths} == paths


def test_settings_files_are_found(folder, monkeypatch):
    (folder / ".config/psij-ext").mkdir(parents=True)
    (folder / ".config/psij-ext/config.ini").write_text("[oar]\ncluster = own\nkeep_days = 1\n")
    (folder / "named.ini").write_text("[oar]\nkeep_days = 2\n")
    monkeypatch.setenv("PSIJ_EXT_CONFIG", "named.ini")
    config = psij_ext.OARConfig()
    assert (config.cluster, config.keep_days) == ("own", 2)


def test_schemas_have_their_keys_and_words():
    for table, part in ((KEYS, "required"), (OPTIONAL_KEYS, "properties"), (WORDS, "enum")):
        for path, released in table.items():
            assert not missing(released, schema(path)[part]), path
    assert schema("records")["$ref"] == "record.json"


def test_answers_have_their_keys(old):
    assert not missing(RECORD, old.records("completed")[0])
    assert not missing("psij_batch comment", old.records("completed")[0]["native"])
    assert not missing(KEYS["logs"], old.cli("logs", "--id", old.id("completed")).json)
    assert not missing(KEYS["dry-run"], old.cli("submit", "--dry-run", "--", "true").json)
    assert not missing(KEYS["doctor"], old.cli("doctor", code=None).json[0])


def test_outcomes_and_their_exit_codes(old):
    unknown = "999999.0" if old.name == "htcondor" else "99999999"
    for arguments, outcome, code in (
        (["hold", "--id", old.id("held")], "already", 0),
        (["delete", "--id", old.id("completed")], "finished", 0),
        (["delete", "--id", old.id("held"), "--dry-run"], "planned", 0),
        (["delete", "--id", unknown], "unknown", 1),
    ):
        run = old.cli(*arguments, code=code)
        assert run.column("outcome") == [outcome] and not missing(OUTCOME, run.json[0])
        assert ("Invalid job id specified" in run.stderr) == (outcome == "unknown")


def test_error_kinds_and_their_exit_codes(old):
    def failure(*arguments, **options):
        run = old.cli(*arguments, code=None, **options)
        return run.error["kind"], run.code

    assert old.cli("wait", "--id", old.id("completed"), code=None).code == 0
    assert old.cli("wait", "--id", old.id("failed"), code=None).code == 1
    assert failure("submit", "--", "true") == ("refused", 1)
    assert failure("submit", stdin={"executable": "true", "stage_in": ["a"]}) == ("unsupported", 1)
    assert failure("get_info", "--id", "no id") == ("bad_input", 2)
    assert failure("wait", "--id", old.id("held"), "--timeout", "0.1") == ("timeout", 5)

    submit_tool, query_tool = ("condor_submit", "condor_q") if old.name == "htcondor" else ("oarsub", "oarstat")
    old.replace_tool(query_tool, "echo down >&2; exit 1")
    assert failure("get_info") == ("unreachable", 3)
    old.replace_tool(submit_tool, "kill -9 $$")
    error = old.cli("submit", "--token", "key", "--", "true", code=4).error
    assert (error["kind"], error["token"]) == ("uncertain", "key")


def test_ctrl_c_exits_130(old):
    command = command_line("wait", "--executor", old.name, "--id", old.id("held"))
    # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as waiter:
        try:
            eventually(old.calls, pause=0.05)
            waiter.send_signal(signal.SIGINT)
            assert waiter.wait(60) == 130
        finally:
            waiter.kill()
