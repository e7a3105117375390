"""What people do from a shell: flags, tables, job scripts, groups, run, logs -f and resubmit."""

import getpass
import os
import pty
import re
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from psij import JobState

from support import CHECKOUT, eventually, write_program


@pytest.fixture
def group(bed):
    """OAR's cluster is shared, and keeps the jobs of earlier runs."""
    return f"it's {bed.folder.name}: é"


@pytest.mark.full_on_oar
def test_the_guide(bed, sshd):
    bed.configure(submit_host=sshd.url, ssh_command=" ".join(sshd.ssh))
    Path("project").mkdir()
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/campaigns.md").read_text(), re.S)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "PSIJ_EXT_EXECUTOR": bed.name}
    own_name = bed.folder.name.replace("_", "-")
    assert len(blocks) == 7
    for block in blocks:
        code = block.replace("--group sweep", f"--group {own_name}")
        done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, env=variables, cwd="project")
        assert done.returncode == 0, done
        printed = [line.split() for line in done.stdout.replace(own_name, "sweep").splitlines()]
        for line in re.findall(r"(?m)^# (.*)", block):
            assert line.split() in printed, done


def test_a_sweep_from_a_laptop(bed, sshd, group):
    bed.configure(submit_host=sshd.url, ssh_command=" ".join(sshd.ssh))
    cells = ["a b", "$(touch run); `id` \"x\" 'y' ${HOME} %a %jobid% {row} é"]
    quoted = cells[1].replace('"', '""')
    Path("rows.csv").write_text(f'\ufeffcell;code\r\na b;0\r\n;\r\n"{quoted}";4\r\n')
    write_program(bed.folder / "sim", '#!/bin/sh\nprintf "%s|%s|%s" "$1" "$CELL" "$MORE"; exit "$2"\n')
    flags = ("--group", group, "--chdir", bed.folder, "-o", "{row}-%jobid%.out", "--env", "CELL={cell}", "-t", "5m")
    ids = bed.cli("submit", "--each", "rows.csv", *flags, "--format", "ids", "--", "./sim", "{cell}", "{code}")
    first, second = ids.stdout.splitlines()
    records = bed.cli("wait", "--group", group, code=1).json
    assert [(r["native_id"], r["array_index"], r["exit_code"]) for r in records] == [(first, 1, 0), (second, 2, 4)]

    (again,) = bed.cli("resubmit", "--group", group, "--time", "2x", "--env", "MORE=yes").json
    assert again["previous_id"] == second and bed.cli("resubmit", "--group", group, "--state", "canceled").json == []
    (record,) = bed.wait(again["native_id"])
    assert (record["duration"], record["group"], record["array_index"]) == (600, group, 2)
    assert record["stdout_path"] == f"{bed.folder}/2-{again['native_id'].partition('@')[0]}.out"
    assert Path(record["stdout_path"]).read_text() == f"{cells[1]}|{cells[1]}|yes"
    assert Path(records[0]["stdout_path"]).read_text() == "a b|a b|" and not Path("run").exists()

    listed = bed.cli("ls", "--group", group, "--all-attempts", "--format", "json").json
    assert [(r["current_state"], r["cause"]) for r in listed] == [("COMPLETED", None), *[("FAILED", "exit")] * 2]
    run = bed.cli("run", "--chdir", bed.folder, "--", "./sim", "far", "5", code=5)
    assert run.stdout == "far||"


@pytest.mark.full_on_oar
def test_ls_has_other_tools_jobs_and_a_group_outlives_its_work_directory(bed, group):
    name = bed.folder.name.replace("_", "x")
    foreign = bed.cluster.submit_natively(bed.folder, "exit 3", name=name)
    ours = bed.submit("true", "--group", group, "-n", f"{name}-ours", "--hold")
    bed.wait(foreign)

    def listed(*selectors):
        return bed.cli("ls", *selectors, "--format", "ids").stdout.split()

    assert listed("--name", f"{name}*") == [foreign, ours]
    assert bed.cli("delete", "--group", group).column("native_id") == [ours]
    bed.wait(ours)
    assert listed("--name", f"{name}*", "--cause", "removed") == [ours]
    assert listed("--name", f"{name}*", "--since", "2037-01-01") == []
    refusal = bed.cli("resubmit", ours, foreign, code=1).error["message"]
    assert f"no spec is stored for job {foreign}:" in refusal and len(bed.cluster.jobs_from(bed.folder)) <= 2
    bed.configure(work_directory=bed.folder / "other")
    assert listed("--group", group) == listed("--group", group, "--owner", getpass.getuser()) == [ours]


def test_run_streams_both_outputs_while_the_job_runs(bed):
    script, go = bed.barrier()
    command = ("bash", "-c", rf"echo first; echo warning >&2; {script}; printf 'last\xff'; exit 7")
    with bed.spawn("run", "--quiet", "--", *command, text=False) as run:
        assert (run.stdout.readline(), run.stderr.readline()) == (b"first\n", b"warning\n")
        go.touch()
        assert (run.stdout.read(), run.stderr.read()) == (b"last\xff", b"")
    assert run.returncode == 7


@pytest.mark.full_on_oar
def test_run_says_why_it_waits_and_ctrl_c_cancels(bed):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    parent = bed.submit(hold=True)
    with bed.spawn("run", "--after-ok", parent, "--", "true", preexec_fn=as_in_a_terminal) as run:
        native_id = re.match(r"psij-ext: job (\S+) is QUEUED", run.stderr.readline())[1]
        assert f"It waits for job {parent}, which is HELD, to complete." in run.stderr.readline()
        run.send_signal(signal.SIGINT)
        assert (run.stdout.read(), run.stderr.read()) == ("", f"psij-ext: job {native_id} is cancelled\n")
    assert run.returncode == 130
    bed.until(native_id, "CANCELED")


@pytest.mark.full_on_oar
def test_logs_follows_a_job_to_its_end(bed):
    script, go = bed.barrier()
    native_id = bed.submit(f"seq 3; {script}; echo four; echo oops >&2")
    bed.reached()
    bed.until(native_id, "ACTIVE")
    with bed.spawn("logs", "-f", native_id, "--tail", "1", "--format", "table") as logs:
        assert logs.stdout.readline() == "3\n"
        go.touch()
        assert (logs.stdout.read(), logs.stderr.read()) == ("four\n", "oops\n")
    assert logs.returncode == 0
    lines = bed.cli("logs", "-f", native_id).lines
    assert ["".join(line[stream] for line in lines) for stream in ("stdout", "stderr")] == ["1\n2\n3\nfour\n", "oops\n"]


def test_a_job_script_with_a_header(bed):
    header = "#OAR -l /nodes=1/core=2,walltime=0:07\n#OAR -n mine\n#OAR -O %jobname%.%jobid%.txt\n#SBATCH -c 9"
    Path("job.sh").write_bytes(f'#!/bin/bash\n{header}\necho "hello $1"\n'.replace("\n", "\r\n").encode())
    run = bed.cli("submit", "job.sh", "you", "-t", "9m", "--wait")
    (record,) = run.json
    assert (record["name"], record["cpu_cores"], record["duration"]) == ("mine", 2, 540)
    assert Path(f"mine.{record['native_id'].partition('@')[0]}.txt").read_text() == "hello you\n"
    assert bed.logs(record["native_id"])["stdout"] == "hello you\n" and "#SBATCH" not in run.stderr


@pytest.mark.at("oar")
def test_a_header_reaches_oar_as_it_does_through_oarsub(bed):
    lines = ("-l core=3,walltime=1", "-p network_address!='none'", "--project test", "-t idempotent", "--checkpoint 60")
    header = "".join(f"#OAR {line}\n" for line in (*lines, "--signal 10", "-n same", "--hold"))
    script = write_program(bed.folder / "job.sh", f"#!/bin/bash\n{header}true\n")
    bare = re.search(r"OAR_JOB_ID=(\d+)", bed.cluster.run("oarsub", "-d", str(bed.folder), "-S", str(script)))[1]
    ours = bed.cli("submit", "job.sh").json[0]["native_id"]
    keys = ("wanted_resources", "properties", "project", "types", "name", "state")
    expected, found = ({key: bed.cluster.raw(native_id).get(key) for key in keys} for native_id in (bare, ours))
    assert expected["wanted_resources"] or "R=3,W=1:0:0" in bed.cluster.raw(ours)["message"]  # OAR 3 has only this
    assert found == expected and "--checkpoint=60 --signal=10" in bed.cluster.raw(ours)["initial_request"]


@pytest.mark.at("htcondor")
def test_explain_names_the_request_that_no_slot_can_meet(bed):
    native_id = bed.submit("true", "--mem", "900G", "-t", "1h")
    reason = bed.info(native_id, "--explain")["reason"]
    assert "slot has TARGET.Memory >= RequestMemory, where RequestMemory is 921600" in reason
    assert "Runtime" not in reason


@pytest.mark.at("oar")
def test_explain_gives_the_start_that_oar_predicts(bed):
    native_id = bed.submit(start_time="2037-01-01T00:00:00Z")
    eventually(lambda: "OAR expects to start it at 2037-01-01" in bed.info(native_id, "--explain")["reason"])


@pytest.mark.at("htcondor")
def test_wait_shows_progress_on_a_terminal(bed):
    native_id = bed.submit(hold=True)
    ours, theirs = pty.openpty()
    with bed.spawn("wait", native_id, stderr=theirs) as waiting, open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        shown = b""
        while b"0/1 1 held" not in shown:
            shown += terminal.read(1000)
        bed.cli("release", native_id)
        assert '"COMPLETED"' in waiting.stdout.read()


@pytest.mark.full_on_oar
def test_from_python(bed, group, monkeypatch):
    monkeypatch.setenv("WORD", "first")
    failing, good = (bed.job(f"echo $WORD; exit {code}", custom={"group": group}) for code in (2, 0))
    bed.executor().submit_many([failing, good])
    bed.ends(failing, good)
    monkeypatch.setenv("WORD", "second")
    executor = bed.executor()
    assert [job.status.state for job in executor.find(group=group)] == [JobState.FAILED, JobState.COMPLETED]
    (found,) = executor.find(group=group, state=JobState.FAILED, cause="exit", since="1h")
    (again,) = executor.resubmit([found], memory="300M", duration=timedelta(minutes=3))
    assert bed.ends(again) == [("FAILED", 2)] and again.current_info.duration == 180
    assert executor.logs(executor.job(again.native_id), tail=1)["stdout"] == "first\n"
    (same,) = executor.resubmit([failing])
    assert (same.native_id, same.status.state) == (again.native_id, JobState.FAILED)


@pytest.mark.parametrize("sent", ["sim.sh", ".", "{folder}/link/sim.sh"])
def test_a_mended_job_script_that_is_sent_along_is_the_one_that_runs(bed, sent, monkeypatch):
    (project := bed.folder / "project").mkdir()
    monkeypatch.chdir(project)
    (bed.folder / "link").symlink_to(project)
    sent = sent.format(folder=bed.folder)
    script = project / "sim.sh"
    script.write_text("#!/bin/bash\nexit 3\n")
    bed.cli("submit", "--send", ".", "--group", bed.folder.name, "--array", "4-4", "--wait", "sim.sh", code=1)
    script.write_text("#!/bin/bash\n#OAR -l walltime=0:5\necho mended\n")
    assert "header lines" in bed.cli("resubmit", "--group", bed.folder.name, "--send", sent, code=2).error["message"]
    script.write_text('#!/bin/bash\necho "mended $SLURM_ARRAY_TASK_ID" | tee result\n')
    (new,) = bed.cli("resubmit", "--group", bed.folder.name, "--send", sent).column("native_id")
    bed.cli("wait", "--group", bed.folder.name)
    assert bed.logs(new)["stdout"] == "mended 4\n"

    bed.cli("clean", "--group", bed.folder.name)
    assert "have been cleared" in bed.cli("fetch", "--id", new, "--to", "back", code=1).stderr


def test_a_mended_job_script_is_refused_if_it_now_relies_on_a_variable_that_is_not_set(bed):
    script, start = bed.folder / "sim.sh", "#!/bin/bash\n#SBATCH -J sim\n"
    script.write_text(f"{start}exit 3\n")
    (old,) = bed.cli("submit", "--wait", "sim.sh", code=1).column("native_id")
    script.write_text(f"{start}touch out-$SLURM_JOB_ID\n")
    assert "SLURM_JOB_ID is not set here" in bed.cli("resubmit", old, "--send", "sim.sh", code=2).error["message"]
