"""Property tests of the wrapper under real bash."""

import os
import shutil
import subprocess
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.seams.features import label
from support.seams.htcondor import HTCondorSettings
from support.seams.inputs import bash, inheritance, jobscript, spec
from support.seams.values import BadInput, Request

TRAPS = st.sampled_from([*"'\"\\$`\n\r\x01\x7f !*", "${A}", "$${A}", "$(id)", "é", "\udc81\\"])
TEXT = st.lists(TRAPS | st.binary(max_size=4).map(lambda raw: os.fsdecode(raw.replace(b"\0", b"")))).map("".join)
FILE_NAME = TEXT.map(lambda text: "f" + text.replace("/", "")[:50])
NAMES = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,6}", fullmatch=True) | st.sampled_from(
    [
        "PATH",
        "IFS",
        "RANDOM",
        "LC_ALL",
        "POSIXLY_CORRECT",
        "CDPATH",
        "GLOBIGNORE",
        "TMOUT",
        "PS1",
        "host",
        "count",
        "line",
    ]
)


def run_wrapper(request, folder, inherited=None, environment=None, **options):
    own_part = bash.source("schedulers/htcondor/submit/job.sh")
    for name, text in jobscript.wrappers([request], folder, own_part, inherited or {}, **options).items():
        with open(f"{folder}/{name}", "w", encoding="ascii") as file:
            file.write(text)
    return subprocess.run(["/bin/bash", f"{folder}/job-0.sh", "0"], env=environment or {}, capture_output=True)


@given(st.lists(TEXT, max_size=4), FILE_NAME, FILE_NAME, st.sampled_from(["single", "multiple"]))
def test_arguments_and_paths_arrive_byte_for_byte(arguments, directory, output, launcher):
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(where := f"{folder}/{directory}")
        words = ("-c", 'printf "%s\\0" "$PWD" "$@"', "-", *arguments)
        request = Request("bash", arguments=words, directory=where, stdout_path=f"{where}/{output}", launcher=launcher)
        assert run_wrapper(request, folder).returncode == 0
        with open(request.stdout_path, "rb") as file:
            assert file.read().split(b"\0")[:-1] == [os.fsencode(word) for word in (where, *arguments)]


@given(st.dictionaries(NAMES, TEXT, max_size=4), st.booleans(), st.sampled_from(["single", "multiple"]))
def test_variables_arrive_byte_for_byte_or_are_refused_by_name(variables, by_inheritance, launcher):
    literal = {name: spec.literal(value) for name, value in variables.items()}
    document = {"executable": shutil.which("env"), "arguments": ["-0"], "environment": literal, "launcher": launcher}
    try:
        request = spec.read_spec(document, HTCondorSettings())
    except BadInput as error:
        assert any(name in str(error) for name in variables)
        return
    with tempfile.TemporaryDirectory() as folder:
        done = run_wrapper(request._replace(environment={}) if by_inheritance else request, folder, variables)
    seen = dict(entry.partition("=")[::2] for entry in os.fsdecode(done.stdout).split("\0"))
    assert {name: seen.get(name) for name in variables} == {
        k: os.fsdecode(os.fsencode(v)) for k, v in variables.items()
    }


@given(TEXT, TEXT)
def test_a_label_is_one_harmless_word(name, directory):
    word = label.encode(Request("x", name=f"n{name}", directory=f"/{directory}"))
    assert set(word) <= set("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_./-%:")
    decoded = label.decode(word)
    assert [os.fsencode(decoded.name), os.fsencode(decoded.directory)] == [
        os.fsencode(f"n{name}"),
        os.fsencode(f"/{directory}"),
    ]


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (inheritance.LOGIN_SHELL, "node node login login login login"),
        (inheritance.SHARED_DISK, "node node node login login login"),
        (inheritance.SCRATCH, "node node node node node login"),
        (inheritance.IMAGE, "node node node node node node"),
    ],
)
def test_whose_variables_win(tmp_path, place, expected):
    names = ("X509_USER_PROXY", "https_proxy", "SITE", "HOME", "USER", "PATH")
    request = Request("/bin/bash", arguments=("-c", "echo $" + " $".join(names)))
    done = run_wrapper(request, str(tmp_path), dict.fromkeys(names, "login"), dict.fromkeys(names, "node"), place=place)
    assert done.stdout.decode() == f"{expected}\n"


def test_the_allocation_and_an_image_keep_their_own_variables(tmp_path):
    request = Request("/bin/bash", arguments=("-c", "echo $TMPDIR $OMP_NUM_THREADS $PATH $MINE; module load"))
    inherited = dict.fromkeys(("TMPDIR", "OMP_NUM_THREADS", "PATH", "MINE"), "mine")
    inherited["BASH_FUNC_module%%"] = '() { echo "module $1"; }'
    node = {"TMPDIR": "node", "PATH": "node"}
    assert run_wrapper(request, str(tmp_path), inherited, node).stdout == b"node mine mine mine\nmodule load\n"
    assert run_wrapper(request, str(tmp_path), inherited, node, place=inheritance.IMAGE).stdout.startswith(
        b"node mine node mine"
    )


@pytest.mark.parametrize(("hostname", "expected"), [("b.example.org", ["b", "a"]), ("unlisted", ["a", "b"])])
def test_an_oar_job_knows_which_node_it_started_on(folder, hostname, expected):
    # OAR lists resources in whatever order its database returns them, and cannot be made to choose one.
    (folder / "resources").write_text("".join(f" network_address = '{host}' \n" for host in "bbaa"))
    (folder / "nodes").write_text("a\na\nb\nb\n")
    script = bash.source("schedulers/oar/submit/job.sh") + '_psij_read_hosts; echo "${_psij_hosts[@]}"'
    environment = {"HOSTNAME": hostname, "OAR_NODEFILE": "nodes", "OAR_RESOURCE_PROPERTIES_FILE": "resources"}
    done = subprocess.run(["/bin/bash", "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == expected
