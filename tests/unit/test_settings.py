"""The INI files and the config classes."""

from pathlib import Path

import pytest

import psij_ext
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from support.cli import run_script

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
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "  \n\n").encode(),
        CLEAN.replace("[htcondor]", "[ HTCondor ]").replace("hold_grace", "Hold_Grace").encode(),
        CLEAN.replace("\nmemory_per_core", "\n memory_per_core").replace("= 5", "= 5  # seconds").encode(),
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
