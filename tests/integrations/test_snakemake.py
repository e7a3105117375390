"""A real Snakemake on the live schedulers."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, HEARS_CTRL_C, eventually, readme, with_programs_on_path

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="Snakemake needs Python 3.11")
PLUGIN = CHECKOUT / "integrations/snakemake"


class Snakemake:
    def __init__(self, snakefile, *arguments, scheduler, **variables):
        Path("Snakefile").write_text(snakefile)
        chosen = ["--psij-scheduler", scheduler] if scheduler else []
        with open("snakemake.out", "w") as output:
            self.process = subprocess.Popen(
                [*HEARS_CTRL_C, "snakemake", "--executor", "psij", *chosen, "--jobs", "50", *arguments],
                env=with_programs_on_path(PYTHONPATH=str(PLUGIN), **variables),
                stdout=output,
                stderr=output,
                process_group=0,
            )

    @property
    def output(self):
        return Path("snakemake.out").read_text()

    @property
    def group(self):
        return re.search(r"--group (\S+)", self.output)[1]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self, code=0):
        assert self.process.wait(220) == code, self.output
        assert "Traceback" not in self.output
        return self


@pytest.fixture
def snakemake(folder):
    runs = []
    yield lambda *arguments, **options: runs.append(Snakemake(*arguments, **options)) or runs[-1]
    for run in runs:
        run.process.kill()
        print(run.output)


def records(bed, run):
    return bed.cli("get_info", "--group", run.group).json


@pytest.mark.full_on_oar
def test_the_readme(bed):
    (snakefile,), (commands,) = (readme.examples(PLUGIN / "README.md", language) for language in ("python", "bash"))
    Path("Snakefile").write_text(snakefile)
    submits = bed.record_calls(bed.cluster.submit_tool)
    environment = with_programs_on_path(PYTHONPATH=str(PLUGIN))
    command = ["bash", "-c", commands.replace("htcondor", bed.name)]
    readme.check_output(commands, subprocess.run(command, env=environment, capture_output=True, text=True))
    assert len(bed.cluster.first_submissions_from(bed.folder)) == 4 and len(submits()) == 2


FAILURES = """
rule all:
    input: "flaky", "broken", "refused"
rule flaky:
    output: "flaky"
    resources: try_number=lambda wildcards, attempt: attempt
    shell: "[ {resources.try_number} = 2 ]; printenv SECRET > {output}"
rule broken:
    output: "broken"
    shell: "echo the $((6 * 7))nd sample is empty; exit 3"
rule refused:
    output: "refused"
    resources: oar_queue="no-such-queue", htcondor_request_dsik="1G"
    shell: "touch {output}"
"""


def test_a_failing_rule_a_retry_and_a_refusal(bed, snakemake):
    secret = """it's "${HOME}" $$ \\n"""
    flags = ("--retries", "1", "--keep-going", "--envvars", "SECRET")
    run = snakemake(FAILURES, *flags, scheduler=bed.name, SECRET=secret).finish(1)

    assert Path("flaky").read_text() == f"{secret}\n" and not Path("refused").exists()
    ends = sorted((record["name"].split(".")[1], record["current_state"]) for record in records(bed, run))
    assert ends == [("broken", "FAILED"), ("broken", "FAILED"), ("flaky", "COMPLETED"), ("flaky", "FAILED")]
    assert run.output.count("ended as FAILED (cause: exit)") == 3
    assert run.output.count("| the 42nd sample is empty") == 2
    (log,) = re.findall(r"log: (\S+broken\S+\.2\.log)", run.output)
    assert "the 42nd sample is empty" in Path(log).read_text()
    assert re.search(r"not submitted: .*(dsik|queue)", run.output)
    assert not any("$$" in " ".join(record["arguments"]) for record in records(bed, run))


RESOURCES = r"""
rule all:
    input: "plain", "demanding"
rule plain:
    output: "plain"
    shell: "touch {output}"
rule demanding:
    output: "demanding"
    threads: 2
    resources:
        mem_mb=700, runtime="1h", gpu=1, account="physics", queue=%r,
        htcondor_request_disk="20M", classad_Note='a "b" \\c $(d)', classad_Size=3, oar_property="core>0"
    shell: "echo {threads} $PSIJ_GPUS > {output}"
"""


@pytest.mark.full_on_oar
def test_resources_reach_the_scheduler(bed, snakemake):
    queue = bed.cli("queues").json[0]["name"] if bed.name == "htcondor" else "default"
    run = snakemake(RESOURCES % queue, "--cores", "8", scheduler=bed.name).finish()

    demanding, plain = sorted(records(bed, run), key=lambda record: record["name"])
    asked = [demanding[key] for key in ("cpu_cores", "duration", "gpus", "account", "queue_name")]
    assert asked == [2, 3600, 1, "physics", queue]
    assert re.fullmatch(r"2 \S+\n", Path("demanding").read_text())
    raw = bed.cluster.raw(demanding["native_id"].partition("@")[0])
    if bed.name == "htcondor":
        assert (raw["RequestMemory"], raw["RequestDisk"], raw["Size"]) == (700, 20 * 1024, 3)
        assert raw["Note"] == 'a "b" \\c $(d)' and plain["duration"] is None
    else:
        assert "core>0" in raw["properties"] and plain["duration"] == 7200  # the test bed's default
        assert "mem>=1" in raw["properties"]


WAITING = """
rule all:
    input: expand("out{n}", n=range(%d))
rule wait:
    output: "out{n}"
    resources: htcondor_hold=%r, oar_hold=%r
    shell: "%s; touch {output}"
"""


@pytest.mark.full_on_oar
def test_ctrl_c_cancels_all_jobs_in_one_call(bed, snakemake):
    submits, deletes = map(bed.record_calls, (bed.cluster.submit_tool, bed.cluster.delete_tool))
    run = snakemake(WAITING % (12, "true", "true", "true"), scheduler=bed.name)
    eventually(lambda: len(bed.cluster.unfinished_from(bed.folder)) == 12)
    run.press_ctrl_c()
    run.finish(1)

    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    assert [record["cause"] for record in records(bed, run)] == ["removed"] * 12
    assert len(submits()) == len(deletes()) == 1


@pytest.mark.full
def test_ctrl_c_in_the_middle_of_a_submit_leaves_no_job(bed, snakemake):
    wait, go = bed.barrier()
    bed.replace_tool(bed.cluster.submit_tool, f'real "$@"; code=$?; {wait}; exit $code')
    run = snakemake(WAITING % (3, "true", "true", "true"), scheduler=bed.name)
    bed.reached()
    run.press_ctrl_c()
    eventually(lambda: "Terminating processes" in run.output)
    go.touch()
    run.finish(1)
    assert len(bed.cluster.jobs_from(bed.folder)) == 3
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))


OUTAGE = """
localrules: gate
rule all:
    input: "early", "late"
rule early:
    output: "early"
    shell: "echo run >> early.runs; %s; touch {output}"
rule gate:
    output: "gate"
    shell: "%s; touch {output}"
rule late:
    input: "gate"
    output: "late"
    shell: "echo run >> late.runs; touch {output}"
"""


@pytest.mark.full
@pytest.mark.whole_cluster
def test_an_outage_fails_no_job(bed, snakemake):
    bed.configure(poll_interval=1, command_timeout=10)
    (in_job, end_job), (in_gate, open_gate) = bed.barrier("job"), bed.barrier("local")
    run = snakemake(OUTAGE % (in_job, in_gate), scheduler=bed.name)
    bed.reached("job")
    with bed.cluster.outage({"htcondor": "frozen", "oar": "database"}[bed.name]):
        open_gate.touch()
        eventually(lambda: "the submit is repeated" in run.output and "cannot ask the scheduler" in run.output, 150)
    end_job.touch()
    run.finish()
    assert "Error in rule" not in run.output
    assert Path("early.runs").read_text() == Path("late.runs").read_text() == "run\n"


GROUPED = """
rule second:
    input: "first"
    output: "second"
    group: "both"
    shell: "cat {input} > {output}; echo $FROM_JOBSCRIPT >> {output}"
rule first:
    output: "first"
    group: "both"
    shell: "echo one > {output}"
"""


@pytest.mark.full
def test_a_group_job_with_a_jobscript(bed, snakemake):
    Path("jobscript.sh").write_text("#!/bin/sh\nexport FROM_JOBSCRIPT=two\n{exec_job}\n")
    run = snakemake(GROUPED, "--jobscript", "jobscript.sh", scheduler=None, PSIJ_EXT_EXECUTOR=bed.name).finish()
    assert Path("second").read_text() == "one\ntwo\n" and len(records(bed, run)) == 1


@pytest.mark.full
@pytest.mark.at("strict")
def test_under_strict_rules(bed, snakemake):
    run = snakemake(GROUPED, scheduler=bed.name, FROM_JOBSCRIPT="inherited").finish()
    assert [record["current_state"] for record in records(bed, run)] == ["COMPLETED"]
    assert Path("second").read_text() == "one\ninherited\n"


@pytest.mark.full
@pytest.mark.at("htcondor")
def test_a_failed_group_job_shows_its_cause_too(bed, snakemake):
    output = snakemake(GROUPED, scheduler=bed.name).finish(1).output
    assert "ended as FAILED (cause: exit)" in output and "FROM_JOBSCRIPT: unbound variable" in output


@pytest.mark.full
@pytest.mark.at("no-shared-disk")
def test_with_no_shared_disk(bed, snakemake, monkeypatch):
    """The node's account can reach the storage, and not the workflow's folder."""
    storage, private = bed.folder / "storage", bed.folder / "private"
    storage.mkdir()
    storage.chmod(0o777)
    private.mkdir(0o700)
    monkeypatch.chdir(private)
    snakefile = 'rule where:\n    output: "where"\n    shell: "id -un > {output}"\n'
    flags = ("--shared-fs-usage", "none", "--default-storage-provider", "fs", "--default-storage-prefix", storage)
    run = snakemake(snakefile, *flags, "--default-resources", "htcondor_hold='true'", scheduler=bed.name)
    (native_id,) = eventually(lambda: bed.cluster.unfinished_from(bed.folder))
    for sources in storage.iterdir():
        sources.chmod(0o644)  # the fs plugin stores them for their owner alone
    bed.cli("release", native_id)
    run.finish()
    assert (storage / "where").read_text() == f"{bed.cluster.node.user}\n"
    assert sorted(os.listdir()) == [".snakemake", "Snakefile", "snakemake.out"]


@pytest.mark.parametrize(
    ("scheduler", "flags", "message"),
    [
        (None, (), "Give --psij-scheduler htcondor or --psij-scheduler oar."),
        ("slurm", (), "There is no scheduler 'slurm'."),
        ("oar", ("--psij-config", "missing.ini"), "missing.ini"),
        ("oar", ("--immediate-submit", "--notemp"), "does not support --immediate-submit"),
    ],
)
def test_a_wrong_flag_is_named(snakemake, scheduler, flags, message):
    assert message in snakemake(GROUPED, *flags, scheduler=scheduler, PSIJ_EXT_EXECUTOR="").finish(1).output


@pytest.mark.full
@pytest.mark.timeout(600)
def test_the_install_line(folder):
    line = readme.examples(PLUGIN / "README.md", "sh")[0]
    subprocess.run(["cp", "-r", CHECKOUT, "clone"], check=True)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["bash", "-c", f". venv/bin/activate && cd clone && {line}"], check=True)
    assert "--psij-scheduler" in subprocess.check_output(["venv/bin/snakemake", "--help"], text=True)


TEAMS_PROFILE = """
rule all:
    input: "fits", "too_large"
rule fits:
    output: "fits"
    resources: htcondor_request_mem_mb=600, request_disk="20MB", request_gpus=1, requirements="TARGET.Cpus > 0"
    shell: "touch {output}"
rule too_large:
    output: "too_large"
    resources: request_memory="900GB"
    shell: "touch {output}"
"""


@pytest.mark.at("htcondor")
def test_the_resources_of_the_htcondor_teams_plugin(bed, snakemake):
    run = snakemake(TEAMS_PROFILE, scheduler=bed.name)
    eventually(lambda: Path("fits").exists() and "of too_large still waits" in run.output, timeout=200)
    assert re.search("too_large still waits: .*RequestMemory is 921600", run.output)
    (fits,) = (record for record in records(bed, run) if "fits" in record["name"])
    raw = bed.cluster.raw(fits["native_id"].partition("@")[0])
    assert (raw["RequestMemory"], raw["RequestDisk"], raw["RequestGPUs"]) == (600, 20 * 1024, 1)
    assert "TARGET.Cpus > 0" in raw["Requirements"]


LARGE_GROUP = """
rule all:
    input: expand("out/{n}-" + "".join(map(str, range(100, 167))), n=range(%d))
rule one:
    output: "out/{name}"
    group: "g"
    shell: "touch {output}"
"""


@pytest.mark.full
@pytest.mark.at("htcondor")
def test_a_group_whose_command_is_longer_than_an_argument_can_be(bed, snakemake):
    run = snakemake(LARGE_GROUP % 700, "--group-components", "g=700", "--cores", "2", scheduler=bed.name).finish()
    (record,) = records(bed, run)
    assert len(os.listdir("out")) == 700 and record["current_state"] == "COMPLETED"
