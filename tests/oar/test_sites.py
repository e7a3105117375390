"""What a bare oarsub runs at a real site, and what `doctor` says of one."""

import json
import re
import shlex
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException

from support import eventually
from support.cli import command_line

DIRECTORIES = ("OAR_WORKDIR", "OAR_O_WORKDIR", "OAR_WORKING_DIRECTORY")


def printing(*names):
    return "printf '%s\\n' " + " ".join(f'"${name}"' for name in names)


def without_property(bed, name):
    """oarnodes no longer shows it, and oarsub looks for a column that is not there."""
    bed.replace_tool("oarnodes", f"""real "$@" | sed 's/"{name}"/"other"/g'""")
    renamed = f'real "${{@/\\/{name}=/\\/no_{name}=}}"'
    bed.replace_tool("oarsub", f"set -o pipefail; {{ {renamed} 2>&1 >&3 | sed 's/no_{name}/{name}/' >&2; }} 3>&1")


def test_oars_variables_describe_each_job_of_a_batch(bed):
    (odd := bed.folder / "l'été: 100%41 \\n").mkdir()
    script = f'cd "$OAR_WORKDIR"; {printing("PWD", *DIRECTORIES, "OAR_JOB_NAME", "OAR_STDOUT", "OAR_STDERR")}'
    first = bed.job(script, name="essai n°1", directory=odd, stdout_path=odd / "o+", stderr_path=odd / "e+")
    own = {"OAR_O_WORKDIR": "/mine", "OAR_STDERR": "mine", "RESULTS": "${OAR_WORKDIR}/results"}
    second = bed.job(printing("OAR_WORKDIR", "OAR_JOB_NAME", *own), name="second", environment=own)
    bed.executor().submit_many([first, second])
    assert bed.output(first).splitlines() == [*[str(odd)] * 4, "essai n°1", f"{odd}/o+", f"{odd}/e+"]
    assert bed.output(second).splitlines() == [str(bed.folder), "second", "/mine", "mine", f"{bed.folder}/results"]


@pytest.mark.at("oar-2.6")
def test_oarsh_reaches_the_other_node_and_device_paths_become_numbers(bed):
    script = 'echo "$PSIJ_GPUS $CUDA_VISIBLE_DEVICES $OAR_WORKDIR"'
    resources = {"node_count": 2, "gpu_cores_per_process": 1}
    job = bed.start(script, launcher="multiple", resources=resources, custom={"property": "gpu IN (2, 3)"})
    assert sorted(bed.output(job).splitlines()) == [f"2 1 {bed.folder}", f"3 0 {bed.folder}"]


@pytest.mark.at("oar-2.6")
def test_the_walltime_is_a_failure_not_a_cancel(bed):
    job = bed.start("sleep 200", attributes={"duration": timedelta(seconds=3)})
    assert bed.ends(job) == [("FAILED", None)]
    assert job.current_info.cause == "time" and "time limit of 3 s" in job.status.message


@pytest.mark.at("oar-2.6")
def test_a_search_after_a_broken_submit_reads_only_a_range_of_ids(bed):
    calls = bed.record_calls("oarstat")
    bed.replace_tool("oarsub", 'real "$@" >/dev/null; kill -9 $$')
    ids = bed.cli("submit", "--array", "1-2", stdin=bed.spec(hold=True)).column("native_id")
    assert ids == bed.cluster.jobs_from(bed.folder) and int(ids[0]) > 21_000_000
    assert bed.cli("accounts").column("name").count("default") == 1
    search, check, accounts = (call for call in calls() if "--sql" in call)
    assert "job_id BETWEEN" in search and "job_id BETWEEN" in accounts
    assert sorted(check.partition("--sql jobs.job_id IN (")[2].partition(") AND")[0].split(",")) == ids


@pytest.mark.whole_cluster
@pytest.mark.parametrize("is_cut_short", [False, True])
def test_a_batch_runs_where_root_cannot_read_the_home(bed, is_cut_short):
    def squashed(*words):
        script = f"cd {bed.folder} && PSIJ_EXT_CONFIG={bed.ini} {shlex.join(words)} <specs.json"
        return bed.cluster.run_where_root_is_squashed(f"{script}; true")

    specs = [{"name": name, "script": f"echo {name} >>runs"} for name in ("one", "two")]
    Path("specs.json").write_text(json.dumps(specs))
    bare = squashed(f"{bed.cluster.bin}/oarsub", "--array-param-file", "specs.json", "true")
    assert "Permission denied" in bare and "OAR_JOB_ID" not in bare

    ending = 'real "$@" >/dev/null || exit; kill -9 $$' if is_cut_short else 'real "$@"'
    bed.replace_tool("oarsub", f'pwd >>"$here/folders"; {ending}')
    submit = command_line("submit", "--executor", "oar", "--token", "key")
    ids, again = ([record["native_id"] for record in json.loads(squashed(*submit))] for _ in range(2))
    assert ids == again == bed.cluster.jobs_from(bed.folder)
    assert [(r["name"], r["current_state"]) for r in bed.wait(*ids)] == [("one", "COMPLETED"), ("two", "COMPLETED")]
    assert sorted(Path("runs").read_text().split()) == ["one", "two"]
    assert [Path(folder).exists() for folder in Path("folders").read_text().split()] == [True, False]


@pytest.mark.whole_cluster
def test_a_deploy_job_gets_whole_nodes(bed):
    bed.cluster.fault("nodes-deployable")
    job = bed.start("echo $OAR_JOB_ID", custom={"type": "deploy"})
    assert bed.output(job) == f"{job.native_id}\n" and job.current_info.cpu_cores == 8


def test_a_site_without_the_property_core_needs_no_setting(bed):
    without_property(bed, "core")
    job = bed.start("true", resources={"process_count": 3}, custom={"hold": True})
    assert "/resource_id=3," in bed.cluster.raw(job.native_id)["wanted_resources"]
    assert all(bed.cli("doctor").column("ok"))
    bed.configure(core_property="core")
    with pytest.raises(InvalidJobException, match="core"):
        bed.start("true")


def test_the_cause_of_an_impossible_array_is_shown(bed):
    run = bed.cli("submit", "--array", "1-3", stdin={"script": "true", "resources": {"node_count": 3}}, code=1)
    assert "not enough resources" in run.error["message"]
    assert bed.cluster.jobs_from(bed.folder) == []


def test_a_job_that_is_cancelled_with_a_predicted_start_never_ran(bed):
    """On OAR 3 that prediction becomes the job's stop time, and the job then drops out of `oarstat -f`."""
    only_core = {"property": "core=16"}
    blocker = bed.start(bed.barrier()[0], custom=only_core)
    bed.reached()
    job = bed.start("true", name="late", custom=only_core, attributes={"duration": timedelta(minutes=7)})
    eventually(lambda: "expects to start" in (bed.info(job.native_id)["reason"] or ""))
    job.cancel()
    assert bed.ends(job) == [("CANCELED", None)]
    blocker.cancel()
    bed.finish(blocker)
    record = bed.info(job.native_id)
    assert (record["current_state"], record["name"], record["duration"]) == ("CANCELED", "late", 420)
    assert record["dispatch_time"] is None
    assert record["submission_time"] <= record["end_time"] <= bed.info(blocker.native_id)["end_time"]


def failed_checks(bed, **settings):
    bed.configure(**settings)
    run = bed.cli("doctor", code=None)
    failures = {row["check"]: row["detail"] for row in run.json if not row["ok"]}
    assert run.code == (1 if failures else 0)
    return failures


def test_doctor_fails_on_each_setting_that_cannot_work(bed):
    wrong = {"core_property": "thread", "gpu_property": "card", "memory_property": "memnode", "remote_shell": "rhs -x"}
    failures = failed_checks(bed, **wrong)
    assert list(failures) == list(wrong)
    assert re.fullmatch("no node has the property thread; they have: .*core.*", failures["core_property"])
    sound = {"core_property": "resource_id", "gpu_property": "gpu", "remote_shell": "ssh -x"}
    assert failed_checks(bed, **sound, memory_property="state") == {
        "memory_property": "state is not an amount of memory on any node"
    }
    assert failed_checks(bed, memory_property="available_upto") == {}


def test_doctor_is_green_with_no_gpus_unless_they_are_asked_for(bed):
    without_property(bed, "gpu")
    assert failed_checks(bed) == {}
    assert list(failed_checks(bed, gpu_property="gpu")) == ["gpu_property"]
