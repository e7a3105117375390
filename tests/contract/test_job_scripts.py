"""A script that works under `oarsub -S` does the same here, on either scheduler."""

import os
import re
import sys
from pathlib import Path

import pytest

from support import write_program

BESIDE = {
    "common.sh": "SETTING=42\n",
    "lib/deep.sh": "DEEP=${BASH_SOURCE[0]##*/}/${BASH_SOURCE[1]##*/}\n",
    "helper.py": "VALUE = 7\n",
}
PARAMETERS = "# a comment\nplain 'two words'\n\ncut#here\n$OAR_ARRAY_INDEX *.sh\nto >redirected\n"
#: Each with all that it leaves, where ID stands for a job's id.
SCRIPTS = {
    "neighbour.sh": (
        '#!/bin/bash\n. "$(dirname "$0")/common.sh"\necho "$SETTING $0 $# $1" >"${0%.sh}.out"\n',
        {"neighbour.out": "42 ./neighbour.sh 1 given\n"},
    ),
    "source.sh": (
        '#!/usr/bin/env bash\nset -eu\ncd "$(dirname "${BASH_SOURCE[0]}")"\n. lib/deep.sh\n'
        'main() { echo "$DEEP" | cut -d/ -f1 >out; }\n[[ $0 != "${BASH_SOURCE[0]}" ]] || main\n',
        {"out": "deep.sh\n"},
    ),
    "guarded.sh": (
        '#!/bin/bash\nreturn 2>/dev/null\n. "${BASH_SOURCE%/*}/lib/deep.sh"\necho "$DEEP" >out\n',
        {"out": "deep.sh/guarded.sh\n"},
    ),
    "bin/posix.sh": (
        '#!/bin/sh -e\nhere=$(dirname "$0")\n. "$here/../common.sh"\necho "$here $SETTING" >out\nfalse\necho on >out\n',
        {"out": "./bin 42\n"},
    ),
    "imports.py": (
        "#!/usr/bin/python3 -B\n#OAR -O out\nimport helper\nprint(helper.VALUE, __name__)\n",
        {"out": "7 __main__\n"},
    ),
    "itself.sh": ('#!/bin/bash\nif [ "$1" = inner ]; then echo inner >out; else "$0" inner; fi\n', {"out": "inner\n"}),
    "index.sh": (
        '#!/bin/bash\n#OAR --array 2\necho "$OAR_ARRAYINDEX" >"task-$OAR_ARRAY_INDEX"\n',
        {"task-1": "1\n", "task-2": "2\n"},
    ),
    "by_ids.sh": (
        '#!/bin/bash\n#OAR --array 2\nfirst=$OAR_ARRAY_ID\ntouch "task-$((OAR_JOB_ID - first + 1))"\n',
        {"task-1": "", "task-2": ""},
    ),
    "lone.sh": ('#!/bin/bash\necho "$OAR_ARRAY_INDEX $((OAR_JOBID - OAR_ARRAYID))" >out\n', {"out": "1 0\n"}),
    "parameters.sh": (
        '#!/bin/bash\n#OAR --array-param-file parameters\nIFS=,; echo "$*" | tee "task-$OAR_ARRAY_INDEX"\n',
        {
            **{"task-1": "given,plain,two words\n", "task-2": "given,cut\n", "task-4": "given,to\n"},
            **{"task-3": "given,3,common.sh,parameters.sh\n", "redirected": "given,to\n"},
        },
    ),
    "names.sh": (
        "#!/bin/bash\n#OAR -n sim\n#OAR -O %jobname%.%arrayid%.%a.%jobid%\n#OAR -E lib/err\necho 1; echo 2 >&2\n",
        {"sim.%arrayid%.%a.ID": "1\n", "lib/err": "2\n"},
    ),
    "late_header.sh": (
        "#!/bin/bash\ncat <<EOF\ntext\nEOF\n#OAR -O out%jobname%\n#OAR -l /nodes=1/core=2,walltime=0:10\n"
        '#SBATCH -c 9\ncd /; cd "$OAR_WORKDIR"; wc -l <"$OAR_NODEFILE"; echo "$OAR_JOB_WALLTIME_SECONDS"; ls lib\n',
        {"out": "text\n2\n600\ndeep.sh\n"},
    ),
}


def project(folder, name, text):
    for path, content in {**BESIDE, "parameters": PARAMETERS, name: text}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        write_program(folder / path, content)
    return folder


def left_in(folder, name):
    """Without OAR's default output, which psij-ext keeps in its work directory."""
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    made = (path for path in paths if path not in (*BESIDE, "parameters", name) and not path.startswith("OAR."))
    return {re.sub(r"(?<=%a\.)[0-9.]+$", "ID", path): paths[path].read_text() for path in made}


def test_a_dozen_scripts_leave_what_they_leave_under_oarsub(bed):
    scripts, ids, bare_ids = dict(SCRIPTS), [], []
    if not bed.shares_disk:  # they look at files that they do not name
        del scripts["parameters.sh"], scripts["late_header.sh"]
    for number, (name, (text, _)) in enumerate(scripts.items()):
        ours = project(bed.folder / f"ours-{number}", name, text)
        ids += bed.cli("submit", name, "given", cwd=ours).column("native_id")
        if bed.name == "oar":
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(bare := project(bed.folder / f"bare-{number}", name, text))
                patch.setenv("PWD", str(bare))
                bare_ids += re.findall(r"OAR_JOB_ID=(\d+)", bed.cluster.run("oarsub", "-S", f"./{name} given"))
    codes = [record["exit_code"] for record in bed.wait(*ids)]
    assert [code for code in codes if code] == [1] and None not in codes
    assert not bare_ids or [record["exit_code"] for record in bed.wait(*bare_ids)] == codes
    wanted = {name: dict(files) for name, (_, files) in scripts.items()}
    if bed.name == "oar" and bed.cluster.is_oar_3:
        wanted["parameters.sh"]["task-2"] = "given,cut#here\n"
        wanted["late_header.sh"]["out%jobname%"] = wanted["late_header.sh"].pop("out")
    for way in ("bare", "ours") if bare_ids else ("ours",):
        left = {name: left_in(bed.folder / f"{way}-{number}", name) for number, name in enumerate(scripts)}
        assert left == wanted, way


@pytest.mark.full_on_oar
def test_later_edits_do_not_reach_a_script_that_has_its_neighbours(bed):
    names = ("neighbour.sh", "source.sh", "imports.py", "itself.sh")
    folders = [project(bed.folder / name.partition(".")[0], name, SCRIPTS[name][0]) for name in names]
    ids = [bed.cli("submit", n, "given", "--hold", cwd=f).json[0]["native_id"] for n, f in zip(names, folders)]
    for name, folder in zip(names, folders):
        (folder / name).write_text("edited\n")
    bed.cli("release", *ids)
    assert [record["exit_code"] for record in bed.wait(*ids)] == [0, 0, 0, 0]
    left = [left_in(folder, name) for name, folder in zip(names, folders)]
    assert left == [SCRIPTS[name][1] for name in names]


@pytest.mark.full_on_oar
@pytest.mark.parametrize("is_absolute", [False, True])
def test_an_edit_does_not_reach_a_script_that_runs(bed, is_absolute):
    wait, go = bed.barrier()
    start = f"#!/bin/bash\nme=$0\ncd $(dirname $0)\n{wait}\n"
    Path("job.sh").write_text(f"{start}echo first\n")
    (native_id,) = bed.cli("submit", bed.folder / "job.sh" if is_absolute else "job.sh").column("native_id")
    bed.reached()
    Path("job.sh").write_text(f"{start}echo later\n")
    go.touch()
    bed.wait(native_id)
    assert bed.logs(native_id)["stdout"] == "first\n"


def test_each_way_to_work_out_the_task_holds_for_any_array_and_after_a_resubmit(bed):
    ways = "$OAR_ARRAY_INDEX $OAR_ARRAYINDEX $((OAR_JOB_ID - OAR_ARRAY_ID + 1)) $SLURM_ARRAY_TASK_ID"
    Path("job.sh").write_text(f'#SBATCH --array=5-6\necho {ways}\n[ "$AGAIN$OAR_ARRAY_INDEX" != 6 ]\n')
    assert "--array 5-6" in bed.cli("submit", "job.sh", code=2).stderr
    five, six = bed.cli("submit", "job.sh", "--array", "5-6", "--wait", code=1).column("native_id")
    (again,) = bed.cli("resubmit", six, "--env", "AGAIN=1").column("native_id")
    assert bed.wait(again)[0]["current_state"] == "COMPLETED"
    assert [bed.logs(one)["stdout"] for one in (five, six, again)] == ["5 5 5 5\n", "6 6 6 6\n", "6 6 6 6\n"]


@pytest.mark.full_on_oar
def test_from_another_machine_the_submit_says_what_to_send(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    text = f"#!{os.path.realpath(sys.executable)}\nimport os, helper\nprint(helper.VALUE)\n"
    laptop = project(bed.folder / "laptop", "t.py", text)
    for flags in ([], ["--hold"]):
        assert "add --send helper.py" in bed.cli("submit", "--url", sshd.url, "t.py", *flags, cwd=laptop, code=2).stderr
    run = bed.cli("submit", "--url", sshd.url, "t.py", "--send", "helper.py", "--wait", cwd=laptop)
    assert bed.logs(run.json[0]["native_id"])["stdout"] == "7\n"


@pytest.mark.at("htcondor")
def test_with_file_transfer_the_submit_says_what_to_send(bed):
    project(bed.folder, "job.sh", 'ls "$(dirname "$0")/lib/"\n')
    flags = ("job.sh", "--set", "file_transfer=yes")
    assert "add --send lib" in bed.cli("submit", *flags, code=2).stderr
    assert bed.logs(bed.cli("submit", *flags, "--send", "lib", "--wait").json[0]["native_id"])["stdout"] == "deep.sh\n"


@pytest.mark.full_on_oar
def test_the_header_of_a_script_that_is_given_as_the_command(bed):
    write_program(bed.folder / "job.sh", "#!/bin/sh\n#OAR -l /nodes=1/core=2\n#OAR --array 2\necho $OAR_ARRAY_INDEX\n")
    records = bed.cli("submit", "--wait", "--", "./job.sh").json
    assert [(one["cpu_cores"], bed.logs(one["native_id"])["stdout"]) for one in records] == [(2, "1\n"), (2, "2\n")]


@pytest.mark.full_on_oar
def test_a_program_with_windows_line_ends_is_told_so(bed):
    (program := bed.folder / "job.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    program.chmod(0o755)
    assert "Windows line endings" in bed.cli("submit", "--", "./job.sh", code=2).stderr
    assert "Windows line endings" in bed.finish(bed.start(executable="./job.sh")).message


def test_a_sweep_with_its_own_requests_files_and_folder_for_output(bed):
    Path("t.csv").write_text("sample, minutes\na, 7\nb, 8\n")
    for sample in "ab":
        Path(f"{sample}.in").write_text(f"{sample}\n")
    flags = ("--each", "t.csv", "--send", "{sample}.in", "-t", "{minutes}m", "-o", f"{bed.folder}/logs/{{row}}.out")
    assert bed.cli("submit", *flags, "--wait", "--", "sh", "-c", "cat *.in").column("duration") == [420, 480]
    assert [Path(f"logs/{row}.out").read_text() for row in (1, 2)] == ["a\n", "b\n"]
    refusal = bed.cli("submit", "--each", "t.csv", "--chdir", "run-{row}", "--", "true", code=2)
    assert f"no directory {bed.folder}/run-1, {bed.folder}/run-2" in refusal.stderr
