"""An upgrade with jobs in the queue: a release submits them, and today's code finishes them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from psij import Job

from support import CHECKOUT, eventually, write_program

FIRST, SECOND = "8b84cd5", "9896bba"

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def released_program(scratch, request):
    """The release's own psij-ext. scripts/test.sh gives the history as a bundle, since its copy has no .git."""
    history = os.environ.get("TESTBED_HISTORY") or CHECKOUT / ".git"
    if not os.path.exists(history):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no git history: see scripts/test.sh")
    release = getattr(request, "param", FIRST)
    folder = Path(tempfile.mkdtemp(prefix=release, dir=scratch))
    source, venv = folder / "source", folder / "venv"
    run("git", "clone", "--quiet", history, source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", f"git+file://{source}@{release}")
    (origin,) = venv.glob("lib/*/site-packages/psij_ext-*/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["commit_id"].startswith(release)
    return venv / "bin/psij-ext"


@pytest.mark.at("oar")
def test_a_child_of_the_release_runs_though_the_nodes_lack_oars_commands(released_program, bed):
    parent = bed.submit(hold=True)
    # The release's watcher job looks for its commands when it starts, and by then this one is gone.
    bed.replace_tool("oarresume", 'real "$@"')
    (bed.folder / "oarresume.wrapper").rename("away")
    command = [released_program, "submit", "--executor", "oar"]
    specs = [bed.spec(after_ok=parent), bed.spec(after_ok=parent, hold=True)]
    child, held = [row["native_id"] for row in json.loads(run(*command, input=json.dumps(specs)))]
    eventually(lambda: len(list(bed.work.rglob("stuck"))) == 2)
    (bed.folder / "away").rename("oarresume.wrapper")

    assert bed.cli("get_info", "--id", f"{child},{held}").column("current_state") == ["QUEUED", "HELD"]
    bed.cli("release", "--id", parent)
    assert bed.wait(child)[0]["current_state"] == "COMPLETED" and bed.info(held)["current_state"] == "HELD"
    bed.cli("release", "--id", held)
    assert bed.wait(held)[0]["current_state"] == "COMPLETED"


def test_a_child_whose_submit_the_release_left_half_done_runs_after_a_repeat(released_program, bed):
    parent = bed.submit(hold=True)
    spec = bed.spec("echo ran >>runs", after_ok=parent)
    bed.replace_tool(
        bed.cluster.submit_tool, '[[ $* != *watch* || -e $here/mended ]] || { kill -9 $PPID; exit; }; real "$@"'
    )
    command = [released_program, "submit", "--executor", bed.name, "--token", "key"]
    assert subprocess.run(command, input=json.dumps(spec), text=True).returncode == -9
    (bed.folder / "mended").touch()
    (child,) = bed.cli("submit", "--token", "key", stdin=spec).column("native_id")
    bed.cli("release", "--id", parent)
    assert bed.wait(child)[0]["current_state"] == "COMPLETED" and (bed.folder / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("released_program", [FIRST, SECOND], indirect=True)
def test_jobs_of_the_release_are_read_released_and_finished(released_program, bed):
    def submit_as_released(spec, *options):
        command = [released_program, "submit", "--executor", bed.name, *options]
        answer = run(*command, input=json.dumps(spec), env={**os.environ, "PYTHONPATH": ""})
        return [row["native_id"] for row in json.loads(answer)]

    def states(*ids):
        return bed.cli("get_info", "--id", ",".join(ids)).column("current_state")

    held = {"attributes": {"custom_attributes": {"hold": True}}}
    parent_spec = {"executable": "/bin/sh", "arguments": ["-c", "echo ran >>runs; echo parent"], **held}
    array_spec = {"script": "echo part $PSIJ_ARRAY_INDEX; exit $PSIJ_ARRAY_INDEX", **held}
    (parent,) = submit_as_released(parent_spec, "--token", "parent")
    members = submit_as_released(array_spec, "--token", "array", "--array", "0,3")
    (child,) = submit_as_released(bed.spec("cat runs", after_ok=[parent]))
    (held_child,) = submit_as_released(bed.spec("cat runs", after_ok=[parent], hold=True))
    everything = [parent, *members, child, held_child]

    assert states(*everything) == ["HELD", "HELD", "HELD", "QUEUED", "HELD"]
    assert bed.info(parent)["arguments"] == parent_spec["arguments"]
    assert bed.cli("submit", "--token", "parent", stdin=parent_spec).column("native_id") == [parent]
    assert bed.cli("submit", "--token", "array", "--array", "0,3", stdin=array_spec).column("native_id") == members
    assert bed.cli("submit", "--token", "parent", stdin=array_spec, code=2).error["kind"] == "bad_input"

    # The release's watcher must see this release, which today's code makes while the parent still waits.
    assert bed.cli("release", "--id", held_child).column("outcome") == ["done"]
    assert states(held_child) == ["QUEUED"]
    executor, job = bed.executor(), Job()
    executor.attach(job, parent)
    assert executor.release(job).outcome == "done"
    assert bed.cli("release", "--id", ",".join(members)).column("outcome") == ["done", "done"]

    assert bed.ends(job) == [("COMPLETED", 0)]
    ends = {record["native_id"]: (record["current_state"], record["exit_code"]) for record in bed.wait(*everything)}
    assert ends == {**dict.fromkeys(everything, ("COMPLETED", 0)), members[1]: ("FAILED", 3)}
    outputs = [bed.logs(native_id)["stdout"] for native_id in everything]
    assert outputs == ["parent\n", "part 0\n", "part 3\n", "ran\n", "ran\n"]
    assert bed.cli("submit", "--token", "parent", stdin=parent_spec).column("native_id") == [parent]
    assert (bed.folder / "runs").read_text() == "ran\n"


@pytest.mark.at("htcondor")
@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("released_program", [SECOND], indirect=True)
def test_the_releases_watcher_is_replaced_and_leaves_its_children_behind(released_program, bed, is_held):
    parent = bed.submit(hold=True)
    spec = bed.spec("echo ran >>runs", after_ok=parent)
    (old_child,) = json.loads(run(released_program, "submit", "--executor", bed.name, input=json.dumps(spec)))
    (old_watcher,) = bed.cluster.watcher_jobs()
    if is_held:
        bed.cluster.run("condor_hold", old_watcher)
    new_child = bed.cli("submit", stdin=spec).json[0]
    eventually(lambda: old_watcher not in bed.cluster.watcher_jobs())
    bed.cli("release", "--id", parent)
    records = bed.wait(old_child["native_id"], new_child["native_id"])
    assert [record["current_state"] for record in records] == ["COMPLETED"] * 2
    assert (bed.folder / "runs").read_text() == "ran\n" * 2


#: What the second release read in another way, or took where it is now refused.
FILES = {
    "slurm.sh": "#!/bin/sh\n#SBATCH --time=1:00:00\ntrue\n",
    "array.sh": "#!/bin/sh\n#OAR --array 2\n#OAR -O %jobname%.%a.%arrayid%\ncat <<END\nEND\n#OAR -n late\n",
    "lines.sh": "#!/bin/sh\n#OAR --array-param-file lines\n",
    "lines": "$HOME 'two words'\n*.sh\n",
    "spaced.csv": "place, rate\nnorth, 1\n#south, 2\n",
    "tight.csv": "place,rate\nnorth, 1\n",
    "spec.json": json.dumps({"script": "#!/bin/sh\r\n#OAR --array 2\r\n#OAR -n named\r\n"}),
}
INPUTS = (
    *("slurm.sh", "array.sh", "lines.sh", "spec.json", "-- ./array.sh"),
    *("--each spaced.csv -- echo {place} {rate}", "--each tight.csv -- echo {rate}", "--array 3 -o out.%j -- true"),
)


@pytest.mark.parametrize("released_program", [SECOND], indirect=True)
def test_a_token_answers_for_input_that_is_now_read_differently(released_program, bed):
    for name, text in FILES.items():
        write_program(bed.folder / name, text)
    for given in INPUTS:
        flags = ("--token", given, "--hold", *given.split())
        ids = json.loads(run(released_program, "submit", "--executor", bed.name, *flags))
        assert bed.cli("submit", *flags).json == ids, given
        assert "another spec" in bed.cli("submit", "--name", "other", *flags, code=2).stderr
        bed.cli("delete", *(row["native_id"] for row in ids))
