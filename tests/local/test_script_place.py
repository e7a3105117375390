"""A script has its own name and folder, and no edit reaches it. The wrapper runs under real bash."""

import os
import subprocess
import sys

import pytest

from support import write_program
from support.seams.inputs import bash, jobscript
from support.seams.values import Request

#: Rewrites the file in place, with a later line of the same length.
EDIT = 'text=$(sed s/fir[s]t/later/ "$FILE"); echo "$text" >"$FILE"\n'
BY_ZERO = f'{EDIT}cd "$(dirname "$0")"; name=$(basename "$0"); cat "${{name%.sh}}.cfg"; echo "$1" first\n'
BY_SOURCE = f'{EDIT}[[ $0 == "$BASH_SOURCE" ]] && cat "${{BASH_SOURCE%.sh}}.cfg"; echo "$1" first\n'
SCRIPTS = {
    "bash": f"#!/bin/bash\n{BY_SOURCE}",
    "long dash": "#!/bin/sh -e\n" + BY_ZERO.replace(EDIT, f"{EDIT}{'#' * 20_000}\n"),
    "capitals": f"#!/usr/bin/env -S bash -eEuo pipefail\n{BY_SOURCE}",
    "dash after bash": f"#!/bin/bash -\n{BY_SOURCE}",
    "case": f'#!/bin/bash -l\ntrap "echo oh" ERR\n{EDIT}case $0 in */job.sh) echo setting "$1" first ;; esac\n',
    "guarded by its source": f"#!/bin/bash\nif (return 0) 2>/dev/null; then exit; fi\n{BY_SOURCE}",
    "login": f"#!/bin/bash -l\n[ $PROFILE ] || exit\n{BY_SOURCE}",
    "guarded": f"#!/usr/bin/env bash\n(return 0 2>/dev/null) && exit\n{BY_ZERO}",
    "usage": f'#!/bin/bash\n[ $1 ] || echo "usage: $0"\n{EDIT}cat "$(dirname "$0")/job.cfg"; echo "$1" first\n',
    "awk": f"#!/bin/bash\nLOG=$(basename $0).log; tail $LOG 2>&-\nawk '{{ if ($0) print $0 }}' </dev/null\n{BY_ZERO}",
    "help": f'#!/bin/bash\nhelp() {{ grep "^##" "$0"; }}\n{EDIT}cat "$(dirname "$0")/job.cfg"; echo $1 first\n',
    "inspect": f"#!{os.path.realpath(sys.executable)} -B\nimport inspect, multiprocessing, sys\nclass First: 'first'\n"
    "print(open(inspect.getfile(First)[:-2] + 'cfg').read() + sys.argv[1], inspect.getsource(First)[-7:-2])\n",
    "python": f"#!{os.path.realpath(sys.executable)} -B\nimport helper, pathlib, sys\nHERE = pathlib.Path(__file__)\n"
    "if __name__ == '__main__': print(HERE.with_suffix('.cfg').read_text() + sys.argv[1], 'first')\n",
}


def run(folder, text, path, directory, *, is_edited):
    for name in ("project", "batch", "elsewhere"):
        (folder / name).mkdir()
    write_program(script := folder / "project/job.sh", text.replace("first", "later") if is_edited else text)
    (folder / "project/job.cfg").write_text("setting ")
    (folder / "project/helper.py").touch()
    (folder / ".bash_profile").write_text("PROFILE=1\n[[ $PWD != */batch/* ]] || echo astray\n")
    request = Request(
        script=text,
        arguments=("given",),
        directory=str(folder / directory),
        script_path=path.format(folder),
        script_start=str(folder / ("elsewhere" if path.startswith("..") else "project")),
        environment={"FILE": str(script), "HOME": str(folder), "SSH_CLIENT": "1"},
    )
    own_part = bash.source("schedulers/htcondor/submit/job.sh")
    for name, wrapper in jobscript.wrappers([request], f"{folder}/batch", own_part, {}).items():
        (folder / "batch" / name).write_text(wrapper)
    return subprocess.run(["/bin/bash", "batch/job-0.sh", "0"], env={}, capture_output=True, text=True)


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    ("path", "directory"),
    [("job.sh", "project"), ("job.sh", "elsewhere"), ("{}/project/job.sh", "."), ("../project/job.sh", "elsewhere")],
)
@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_finds_a_file_by_its_own_name_and_runs_as_it_was_submitted(folder, kind, path, directory, is_edited):
    done = run(folder, SCRIPTS[kind], path, directory, is_edited=is_edited)
    assert (done.returncode, done.stdout, done.stderr) == (0, "setting given first\n", "")
    assert sorted(os.listdir("project")) == ["helper.py", "job.cfg", "job.sh"]


def test_an_unchanged_script_has_its_exact_path_and_gets_its_own_signals(folder):
    done = run(folder, '#!/bin/bash\necho "$0"; kill -TERM $$\n', "{}/project/job.sh", ".", is_edited=False)
    assert (done.returncode, done.stdout) == (-15, f"{folder}/project/job.sh\n")


@pytest.mark.parametrize(
    "text",
    [
        '#!/bin/sh\nif [ "$1" = inner ]; then echo first; else exec "$0" inner; fi\n',
        f'#!/bin/bash\nme=$0\n{EDIT}[[ $(basename "$me") == job.sh ]] || exit\n'
        '[[ $1 == inner ]] && echo first || "$me" inner\n',
        f'#!/bin/bash\n{EDIT}[ -e "$(dirname "$0")/job.cfg" ] || exit\n[ $1 = inner ] && echo first || "$0" inner\n',
        f'#!/bin/bash\n{EDIT}[ $1 = inner ] && echo first || {{ : "usage: $0 N"; "$0" inner; }}\n',
        f"#!{os.path.realpath(sys.executable)} -B\nimport multiprocessing, pathlib\n"
        "def work(): print(pathlib.Path(__file__).with_suffix('.cfg').exists() and 'first')\n"
        "if __name__ == '__main__': multiprocessing.get_context('spawn').Process(None, work).start()\n",
    ],
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_an_edited_script_that_runs_itself_runs_as_it_was_submitted(folder, text, is_edited):
    assert run(folder, text, "job.sh", "project", is_edited=is_edited).stdout == "first\n"


NEEDS_ALL = '[ $1 = inner ] && echo first || { cat "${0%.sh}.cfg"; "$0" inner; }\n'


#: The second stands for any interpreter that psij-ext does not know, such as csh.
@pytest.mark.parametrize("first_line", ["#!/bin/bash\n", "#!/usr/bin/env -S nice bash\n"])
@pytest.mark.parametrize("edit", [None, "while the job waited", "while it ran"])
def test_a_script_that_needs_its_own_file_fails_if_that_is_edited(folder, first_line, edit):
    text = first_line + EDIT * (edit == "while it ran") + NEEDS_ALL
    done = run(folder, text, "job.sh", "project", is_edited=edit == "while the job waited")
    if edit:
        assert done.returncode == 1 and f"that file was edited {edit}" in done.stderr
    else:
        assert (done.returncode, done.stdout) == (0, "setting first\n")


def test_a_script_with_too_many_uses_of_its_path_to_tell_is_guarded(folder):
    text = "#!/bin/bash\n" + ': "${0##*/}"\n' * 1000 + EDIT + NEEDS_ALL
    done = run(folder, text, "job.sh", "project", is_edited=False)
    assert done.returncode == 1 and "that file was edited while it ran" in done.stderr


def test_a_script_that_needs_its_own_file_may_delete_it(folder):
    done = run(folder, f'#!/bin/bash\n{NEEDS_ALL}[ $1 = inner ] || rm "$0"\n', "job.sh", "project", is_edited=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "setting first\n", "")


def test_a_script_that_reads_itself_still_writes_beside_itself(folder):
    text = '#!/bin/bash\nself=$0\ngrep -c "^#" "$0" >"$self.out"\n'
    assert run(folder, text, "job.sh", "project", is_edited=False).returncode == 0
    assert (folder / "project/job.sh.out").read_text() == "1\n"
