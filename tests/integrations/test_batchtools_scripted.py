"""The decisions of the cluster functions, in a real batchtools over a scripted psij-ext."""

import json
import sys
from pathlib import Path

import pytest

from support import write_program
from support.cli import validator
from support.r import Registry

STAND_IN = f"""#!{sys.executable} -S
import json, sys
from pathlib import Path
replies = json.loads(Path("replies.json").read_text())
code, printed = replies[sys.argv[1]].pop(0)
Path("replies.json").write_text(json.dumps(replies))
with open("calls.jsonl", "a") as calls:
    print(json.dumps([sys.argv[1:], sys.stdin.buffer.read().decode()]), file=calls)
print(json.dumps(printed))
sys.exit(code)
"""
THREE_JOBS = (
    "batchMap(identity, 1:3); submitJobs(data.frame(job.id = 1:3, chunk = 1), list(chunks.as.arrayjobs = TRUE))\n"
)
THREE_IDS = [0, [{"native_id": native_id} for native_id in "123"]]


def error(code, kind, **more):
    return [code, {"error": {"kind": kind, "message": f"it is {kind}", **more}}]


def states(*words):
    """A state in lower case is one that the scheduler could not be asked about."""
    rows = [
        {"native_id": str(n), "current_state": word.upper(), "native_state": word if word.isupper() else None}
        for n, word in enumerate(words, 1)
    ]
    return [0, [{**row, "end_time": None, "reason": "no answer"} for row in rows]]


def outcomes(*words):
    return [1, [{"native_id": str(n), "outcome": word, "message": word} for n, word in enumerate(words, 1)]]


@pytest.fixture
def registry(folder):
    write_program(folder / "stand in", STAND_IN)
    return Registry('"oar", command = "./stand in", patience = 0')


def reply(**replies):
    Path("replies.json").write_text(json.dumps(replies))


def calls(verb):
    rows = map(json.loads, Path("calls.jsonl").read_text().splitlines())
    return [(arguments, stdin) for arguments, stdin in rows if arguments[0] == verb]


def test_resources_become_a_spec_and_text_stays_text(registry):
    reply(submit=[[0, [{"native_id": "1"}]]])
    registry.run("""
        batchMap(identity, 1); setJobNames(1, "it's $(é) \\"x\\"")
        submitJobs(resources = list(
          ncpus = 4, ngpus = 1, memory = 100000, walltime = 1e5, account = 100000, queue = NA, omp.threads = 2,
          attributes = list(type = c("a", "b"), hold = TRUE, checkpoint = 100000), wall.time = 5
        ))
    """)
    spec = json.loads(calls("submit")[0][1])
    validator("spec").validate(spec)
    assert spec["name"] == 'it\'s $(é) "x"' and spec["environment"] == {"OMP_NUM_THREADS": "2"}
    assert spec["resources"] == {"cpu_cores_per_process": 4, "gpu_cores_per_process": 1, "memory": "100000M"}
    custom = {"type": ["a", "b"], "hold": True, "checkpoint": "100000"}
    assert spec["attributes"] == {"duration": "100000s", "account": "100000", "custom_attributes": custom}
    assert "The resource 'wall.time' is not passed" in registry.stderr


def test_a_job_that_starts_between_two_questions_is_not_expired(registry):
    reply(submit=[THREE_IDS], get_info=[states("HELD", "QUEUED", "FAILED"), *[states("HELD", "ACTIVE")] * 3])
    said = registry.run(
        THREE_JOBS
        + "say(findExpired()$job.id); say(findRunning()$job.id); say(findQueued()$job.id); say(findExpired()$job.id)"
    )
    assert said == [3, 2, 1, 3]
    assert [stdin.split() for _, stdin in calls("get_info")] == [["1", "2", "3"], *[["1", "2"]] * 3]


def test_no_answer_or_half_an_answer_is_an_error(registry):
    reply(submit=[THREE_IDS], get_info=[error(3, "unreachable"), states("QUEUED", "unknown", "QUEUED")])
    said = registry.run(
        THREE_JOBS + "say(error_of(findExpired())); say(error_of(getStatus())); say(error_of(findExpired()))"
    )
    assert said[:2] == [f"The jobs could not be listed: {why}" for why in ("it is unreachable", "no answer")]
    assert said[2].startswith("psij-ext exited with 1 and printed no JSON.")


def test_an_outage_is_waited_out(registry):
    registry.arguments = registry.arguments.replace("= 0", "= Inf")
    answers = [error(3, "unreachable"), states("QUEUED", "unknown", "QUEUED"), states("QUEUED", "QUEUED", "ACTIVE")]
    reply(submit=[error(3, "unreachable"), THREE_IDS], get_info=answers)
    assert registry.run(THREE_JOBS + "say(findOnSystem()$job.id)") == [[1, 2, 3]]


def test_a_submit_that_may_be_in_is_repeated_with_its_token_beyond_all_patience(registry):
    reply(submit=[error(4, "uncertain"), error(3, "unreachable", submitted=["1", None, None]), THREE_IDS])
    assert registry.run(THREE_JOBS + "say(reg$status$batch.id)") == [["1", "2", "3"]]
    first, *repeats = calls("submit")
    assert "--token" in first[0] and repeats == [first] * 2


def test_a_refused_array_leaves_nothing_that_could_run(registry):
    reply(submit=[error(1, "refused", submitted=["1", None, None])], delete=[outcomes("done")])
    message, unsent = registry.run(f"say(error_of({{ {THREE_JOBS} }})); say(findNotSubmitted()$job.id)")
    assert "it is refused" in message and unsent == [1, 2, 3]
    assert [stdin for _, stdin in calls("delete")] == ["1\n"] and not list(Path("registry/jobs").iterdir())


def test_a_kill_is_one_call_and_a_survivor_stays_in_the_registry(registry):
    deletes = [error(3, "unreachable"), outcomes("done", "failed", "finished"), [0, outcomes("done", "done")[1][1:]]]
    reply(submit=[THREE_IDS], get_info=[states("QUEUED", "ACTIVE", "QUEUED")] * 2, delete=deletes)
    said = registry.run(
        THREE_JOBS
        + """say(error_of(killJobs())); say(killJobs()$killed); say(findSubmitted()$job.id)
        say(reg$cluster.functions$killJob(reg, "2"))"""
    )
    assert said == ["The jobs could not be killed: it is unreachable", [True, False, True], 2, True]
    assert [stdin.split() for _, stdin in calls("delete")] == [["1", "2", "3"], ["1", "2", "3"], ["2"]]


def test_a_wrong_argument_is_named(registry):
    scheduler, command = registry.run("""
        say(error_of(makeClusterFunctionsPsij("slurm"))); say(error_of(makeClusterFunctionsPsij("oar", "nowhere")))
    """)
    assert "'scheduler'" in scheduler and command.startswith("There is no program 'nowhere'.")
