"""Every field of a spec reaches the job."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import psij
import pytest
from psij import InvalidJobException, Job, JobExecutorConfig, JobSpec, JobState
from psij.executors.batch.batch_scheduler_executor import BatchSchedulerExecutorConfig

from support import eventually, write_program

PRINT_ALL = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))"


def test_callbacks_fire_once_in_order(bed):
    executor, job, seen = bed.executor(), bed.job("echo out; echo err >&2"), []
    executor.set_job_status_callback(lambda _, status: seen.append(str(status.state)))
    executor.submit(job)
    assert job.native_id in executor.list() or job.status.final
    assert bed.output(job) == "out\n"
    eventually(lambda: len(seen) == 3)
    assert seen == ["QUEUED", "ACTIVE", "COMPLETED"]
    assert (job.status.exit_code, job.status.metadata) == (0, None)
    assert bed.logs(job.native_id)["stderr"] == "err\n"


def test_macros_and_punctuation_stay_text(bed):
    arguments = ["$(Cluster)", "$$(Memory)", "$ENV(HOME)", "${HOME}", "", "it's", "a\nb", "#", "\\", "caf\udce9"]
    names = ["run-$(Process)", "a\nqueue 3", "sys/dashboard/sys/jupyter", "l'essai 2"]
    directory = bed.folder / "it's $(a) dir"
    directory.mkdir()
    for name in names:
        fields = {"executable": sys.executable, "arguments": ["-c", PRINT_ALL, *arguments], "directory": directory}
        job = bed.start(name=name, stdout_path="o_$(Process) %jobid%.txt", **fields)
        assert json.loads(bed.output(job))[::2] == [arguments, str(directory)]
        assert bed.info(job.native_id)["name"] == name
    assert os.listdir(directory) == ["o_$(Process) %jobid%.txt"]
    assert len(bed.cluster.jobs_from(bed.folder)) == len(names)
    assert bed.cli("nodes", "--state", "suspected").json == []


def test_environment(bed, monkeypatch):
    given = {"A": "x;y=z", "B": 'say "hi" it\'s', "C": "", "D": " pad ", "N": 7, "BARE": "$MINE `id`"}
    submitters = {"MINE": "two\nlines", "CUDA_VISIBLE_DEVICES": "9", "OAR_JOB_ID": "x", "_CONDOR_SLOT": "x"}
    for name, value in submitters.items():
        monkeypatch.setenv(name, value)
    environment = {**given, "JOINED": "<${MINE}>", "KEPT": "$${MINE}"}
    fields = {"executable": sys.executable, "arguments": ["-c", PRINT_ALL], "environment": environment}
    jobs = [bed.start(inherit_environment=inherit, **fields) for inherit in (True, False)]
    inheriting, bare = (json.loads(bed.output(job))[1] for job in jobs)
    for seen in (inheriting, bare):
        assert {name: seen[name] for name in given} == {**given, "N": "7"}
        assert seen["KEPT"] == "${MINE}"
    assert (inheriting["MINE"], inheriting["JOINED"]) == ("two\nlines", "<two\nlines>")
    assert inheriting["PATH"] == os.environ["PATH"]
    assert not {"9", "x"} & {inheriting.get(name) for name in submitters}
    assert ("MINE" in bare, bare["JOINED"]) == (False, "<>")


def test_program_on_path_and_streams(bed, monkeypatch):
    write_program(bed.folder / "shout", "#!/bin/sh\ntr a-z A-Z; echo err >&2; echo end")
    monkeypatch.setenv("PATH", f"{bed.folder}:{os.environ['PATH']}")
    Path("in put").write_text("abc\n")
    Path("both").write_text("left from an earlier run\n" * 9)
    joined = bed.start(executable="shout", stdin_path="in put", stdout_path="both", stderr_path="./both")
    apart = bed.start(executable="./shout", stdout_path=Path("o"), stderr_path=Path("e"))
    assert (bed.output(joined), bed.output(apart)) == ("ABC\nerr\nend\n", "end\n")
    assert Path("e").read_text() == "err\n"


def test_scripts_from_json(bed):
    specs = [
        {"script": 'echo "${BASH_VERSION:+bash} $1"', "arguments": ["a b"]},
        {"script": "#!/usr/bin/env python3\nprint(6 * 7)"},
        {"script": "print('shell')", "shell": sys.executable},
    ]
    records = bed.cli("submit", "--wait", stdin=specs).json
    assert [Path(record["stdout_path"]).read_text() for record in records] == ["bash a b\n", "42\n", "shell\n"]


def test_pre_and_post_launch(bed):
    for name, text in {"pre": "export FROM_PRE=yes; echo pre", "post": "echo post", "bad": "false\necho no"}.items():
        Path(name).write_text(text)
    Path("leave").write_text("exit 0")
    many = {"launcher": "multiple", "resources": {"process_count": 3}}
    good = bed.start("echo $FROM_PRE", pre_launch="pre", post_launch="post", **many)
    failing = bed.start("exit 4", post_launch="post", stdout_path="failing.out")
    bad_pre, left, bad_post = [
        bed.start(f"touch ran{n}", **{hook: file})
        for n, (hook, file) in enumerate([("pre_launch", "bad"), ("pre_launch", "leave"), ("post_launch", "bad")])
    ]
    assert bed.output(good) == "pre\nyes\nyes\nyes\npost\n"
    assert bed.ends(failing, bad_pre, left, bad_post) == [("FAILED", 4), ("FAILED", 1), ("FAILED", 1), ("FAILED", 1)]
    assert Path("failing.out").read_text() == "post\n"
    assert "pre_launch" in bad_pre.status.message and "post_launch" in bad_post.status.message
    assert [path.name for path in bed.folder.glob("ran*")] == ["ran2"]


def test_launchers_and_nodefile(bed):
    four = {"resources": {"process_count": 4}}
    single = bed.start("wc -l <$PSIJ_NODEFILE", **four)
    multiple = bed.start("echo $PSIJ_RANK", launcher="multiple", **four)
    one_fails = bed.start("exit $((PSIJ_RANK == 2 ? 6 : 0))", launcher="multiple", **four)
    assert bed.output(single) == "4\n"
    assert sorted(bed.output(multiple).split()) == ["0", "1", "2", "3"]
    assert bed.ends(one_fails) == [("FAILED", 6)]


def test_one_of_psijs_own_launchers(bed, monkeypatch):
    write_program(bed.folder / "srun", '#!/bin/bash\necho "srun ran"; exec "${@: -3}"')
    monkeypatch.setenv("PATH", f"{bed.folder}:{os.environ['PATH']}")
    job = bed.start("echo program", launcher="srun", stdout_path="with space")
    assert bed.output(job) == "srun ran\nprogram\n"
    with pytest.raises(InvalidJobException, match="launcher"):
        bed.start("true", launcher="no-such-launcher")


def test_record_describes_the_users_job(bed):
    resources = {"process_count": 2, "cpu_cores_per_process": 2, "memory": 2**28}
    attributes = {"duration": timedelta(minutes=7), "account": "physics"}
    custom = {"job-name": "named by redun", "comment": "free 'text'"}
    job = bed.start("sleep 1", resources=resources, attributes=attributes, custom=custom, stdout_path="o")
    bed.output(job)
    record = bed.info(job.native_id)
    expected = {
        **{"name": "named by redun", "executable": "/bin/bash", "arguments": ["-c", "sleep 1"], "account": "physics"},
        **{"directory": str(bed.folder), "stdout_path": str(bed.folder / "o"), "duration": 420, "memory": 2**28},
        **{"node_count": 1, "process_count": 2, "cpu_cores": 4, "gpus": 0, "start_count": 1, "exit_code": 0},
    }
    assert {key: record[key] for key in expected} == expected
    assert record["native"]["comment"] == "free 'text'"
    assert [host["procs"] for host in record["resourcelist"]] == [4]
    assert record["submission_time"] <= record["dispatch_time"] <= record["end_time"]

    bare = Job()
    bare._native_id = job.native_id
    assert bed.executor().info([bare]) == [bare]
    assert (bare.current_info.current_state, bare.spec.arguments) == ("COMPLETED", ["-c", "sleep 1"])
    assert (bare.spec.resources.cpu_cores_per_process, bare.spec.attributes.duration) == (2, timedelta(minutes=7))


def test_render_submits_nothing(bed):
    job = bed.job("echo marker")
    assert "echo marker" in bed.executor().render(job)
    assert "echo marker" in bed.cli("submit", "--dry-run", "--", "bash", "-c", "echo marker").json["rendered"]
    assert (job.status.state, job.executor, bed.work.exists()) == (JobState.NEW, None, False)
    assert bed.cluster.jobs_from(bed.folder) == []


@pytest.mark.parametrize("config_class", [JobExecutorConfig, BatchSchedulerExecutorConfig])
@pytest.mark.full_on_oar
def test_psijs_own_config_objects(bed, config_class):
    executor = bed.executor(config=config_class(work_directory=bed.folder / "elsewhere"))
    executor.submit(job := bed.job("echo hi"))
    assert bed.output(job) == "hi\n"
    assert job.current_info.stdout_path.startswith(f"{bed.folder}/elsewhere/")


def test_a_refused_job_can_be_mended_and_sent_again(bed):
    executor, job, seen = bed.executor(), bed.job("true", custom={"no_such_command": "1"}), []
    job.set_job_status_callback(lambda _, status: seen.append(status))
    with pytest.raises(InvalidJobException, match="no_such_command"):
        executor.submit(job)
    assert (seen, job.executor, bed.cluster.jobs_from(bed.folder)) == ([], None, [])
    job.spec.attributes.custom_attributes = {"slurm.constraint": "ignored", "unprefixed": "ignored"}
    executor.submit(job)
    with pytest.raises(InvalidJobException, match="already"):
        executor.submit(job)
    assert bed.ends(job) == [("COMPLETED", 0)]


def test_wrong_types_and_staging_fail_at_the_call(bed):
    executor, spec = bed.executor(), JobSpec("true")
    with pytest.raises(TypeError, match="job"):
        executor.submit(spec)
    with pytest.raises(TypeError, match="native_id"):
        executor.attach(Job(), 12)
    spec.stage_in = {"a file"}
    with pytest.raises(InvalidJobException, match="stage_in"):
        executor.submit(Job(spec))
    with pytest.raises(psij.SubmitException, match="never submitted"):
        executor.cancel(Job())
