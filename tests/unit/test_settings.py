"""The INI files and the config classes."""

from pathlib import Path

import pytest

import psij_ext
from support.cli import run_script
from support.seams.htcondor import HTCondorSettings
from support.seams.values import BadInput

CLEAN = "[htcondor]\nhold_grace = 5\nbin_overrides =\n  condor_q = /a b\n  condor_rm = /c\nmemory_per_core = 2G\n"
EXPECTED = {"hold_grace": 5, "bin_overrides": {"condor_q": "/a b", "condor_rm": "/c"}, "memory_per_core": 2**31}


def load(content):
    Path("site.ini").write_bytes(content)
    return vars(HTCondorSettings.load({}, "site.ini"))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("2G", '"2G"').replace("/a b", "'/a b'").encode(),
        CLEAN.replace("2G", '"2G"').replace("htcondor", "DEFAULT").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "  \n\n").encode(),
        CLEAN.replace("[htcondor]", "[ HTCondor ]").replace("hold_grace", "Hold_Grace").encode(),
        CLEAN.replace("\nhold", "\n hold").replace("= 5", "= 5  # seconds").encode(),
        CLEAN.replace("\nhold", "\n\thold").replace("\nbin", "\n\tbin").replace("\n  ", "\n\t\t").encode(),
    ],
)
def test_files_as_people_save_them(folder, saved):
    assert load(saved) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[htcondor]\nhold_grase = 1", "site.ini: unknown htcondor setting 'hold_grase': did you mean 'hold_grace'"),
        ("[condor]", "did you mean 'htcondor'"),
        ("hold_grace = 1", "no section"),
        ("[htcondor]\nhold_grace = soon", "hold_grace must be"),
        ("[htcondor]\nmemory_per_core = 2048", "at least 1 MiB"),
        ("[htcondor]\nenvironment = {", "environment is not valid JSON"),
        ("[htcondor]\nbin_overrides = condor_qq = /x", "did you mean 'condor_q'"),
    ],
)
def test_bad_files_name_the_cause(folder, text, message):
    Path("site.ini").write_text(text)
    assert message in run_script("nodes", "--executor", "htcondor", "--config", "site.ini", code=2).error["message"]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("additional_attributes =\n    cluster = a\n    request_disk = 2G", 3),
        ("additional_attributes =  # for all\n cluster = a", 3),
        ("additional_attributes =\n    request_disk = 2G\n\n    # why\n    pool = a", 6),
        ("additional_attributes = request_disk = 2G\n    cluster = a", 3),
        ("environment =\n\tA = b\n\tbin = /c", 4),
        ("environment:\n  bin = /c", 3),
        ("bin_overrides =\n  cluster = a\n  condor_q = /b", 3),
        ("cluster = a\n hold_grase = 5", 3),
        ("additional_attributes =\n  file_transfer = yes\n  request_disk = 2G", 3),
        ("environment =\n  ssh_command = a\n  B = c", 3),
        ("bin_overrides =\n  condor_q = /b\n memory_per_core = 2G", 4),
        ("environment =\n    A = b\n  cluster = a", 4),
        ("environment = A = b\n cluster = a", 3),
        ("  environment =\n  A = b\n cluster = a", 3),
        ("  environment =\n  BIN = /b\n  cluster = a", 3),
        ("environment =\n  A = b\n  keep_days = 3", 4),
        ("  SSH_COMMAND = ssh\n  BIN = /a", 3),
        ("  Environment = A=b\n  Keep_Days = 3", 3),
        ("cluster = a\n  keep_days: 3", 3),
        ("cluster = a\n  keep_day: 3", 3),
        ("cluster = a\n  keep_days 3", 3),
        ("  environment =\n\tbin = /x", 3),
        ('environment =\n  {"bin": "b"}\n  cluster = a', 4),
        ("bin_overrides =\n  condor_q = /b\n  cluster = a", 4),
        ("cluster = a\n Hold_Grace = 5", 3),
        ("cluster = a\n  [oar]\nenvironment =\n  pool = b", 3),
        ("[oar]\ncluster = a\n  [htcondor]\nbin = b", 4),
    ],
)
def test_a_stray_indent_is_refused_by_its_number(folder, body, line):
    with pytest.raises(BadInput, match=rf"^site.ini: line {line}\b"):
        load(f"[htcondor]\n{body}\n".encode())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("environment =\n  BIN = /c\n  Cluster = a", {"environment": {"BIN": "/c", "Cluster": "a"}}),
        ("  environment =\n  cluster = a", {"cluster": "a"}),
        ("ssh_command = ssh -J\n  cluster", {"ssh_command": ("ssh", "-J", "cluster")}),
        ("  environment =\n    A = b\n  cluster = a", {"environment": {"A": "b"}, "cluster": "a"}),
        ('additional_attributes = {"cluster":\n  [1]\n  }', {"additional_attributes": {"cluster": [1]}}),
        ("ssh_command = ssh -o\n  Port=22", {"ssh_command": ("ssh", "-o", "Port=22")}),
        ("cluster = a\n[oar]\nenvironment =\n  pool = b\n  bin = c", {"cluster": "a"}),
    ],
)
def test_an_indented_line_that_has_one_meaning(folder, body, expected):
    assert load(f"[htcondor]\n{body}\n".encode()) == expected


def test_later_sources_win(folder, monkeypatch):
    Path(".config/psij-ext").mkdir(parents=True)
    Path(".config/psij-ext/config.ini").write_text("[oar]\ncluster = user\nbin = user\ngpu_property = user")
    Path("named.ini").write_text("[oar]\nbin = named\ngpu_property = named")
    monkeypatch.setenv("PSIJ_EXT_CONFIG", "named.ini")
    config = psij_ext.OARConfig(gpu_property="argument")
    assert (config.cluster, config.bin, config.gpu_property, config.core_property) == (
        "user",
        "named",
        "argument",
        "core",
    )
    assert "named/oarstat" in run_script("get_info", code=3).error["message"]
    config.poll_interval = "2"
    assert config.settings.poll_interval == 2


def test_config_arguments_are_checked(folder):
    with pytest.raises(ValueError, match="did you mean 'hold_grace'"):
        psij_ext.HTCondorConfig(hold_grase=1)
    with pytest.raises(TypeError, match="schedd"):
        psij_ext.HTCondorConfig(schedd=object())
    with pytest.raises(TypeError, match="expected OARConfig"):
        psij_ext.OARExecutor(config=psij_ext.HTCondorConfig())
