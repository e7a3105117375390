"""A copy of what a release left behind, with stand-ins for the scheduler."""

import json
import os
import pwd
import re
import shlex
import socket
import sys
import time
import zlib
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from support import DATA, write_program
from support.cli import run_script

#: Whatever today's date, the copy is this old: past the default keep_days.
AGE = 40 * 86400
QUERY_TOOLS = {"htcondor": ("condor_q", "condor_history", "condor_status"), "oar": ("oarstat", "oarnodes")}
CHANGING_TOOLS = {
    "htcondor": ("condor_submit", "condor_hold", "condor_release", "condor_rm", "condor_qedit"),
    "oar": ("oarsub", "oarhold", "oarresume", "oardel"),
}


def site_name(host, key):
    return f"{host}-{zlib.crc32(key.encode()):08x}"


class OldFiles:
    """Only the folder, the host, the user and the date differ from what the release wrote."""

    def __init__(self, name, folder, release=1):
        self.name, self.folder, self.bin = name, folder, folder / "bin"
        source = DATA / f"release-{release}" / name
        self._facts = json.loads((source / "cases.json").read_text())
        self._shift = int(time.time()) - AGE - self._facts["began"]
        self.cases = self._facts["cases"]
        self.user = pwd.getpwuid(os.getuid()).pw_name

        setting = self._facts["site_setting"]
        self._settings = {"bin": self.bin, "work_directory": folder / "work", "keep_days": 365}
        if name == "htcondor":
            self._settings["environment"] = json.dumps({"CONDOR_CONFIG": setting})
            old_key = new_key = f"\n{setting}\n\n"
        else:
            old_key, new_key = setting, str(self.bin)
        self._sites = site_name(self._facts["host"], old_key), site_name(socket.gethostname()[-60:], new_key)
        self.root = folder / "work/psij-ext/v1" / name
        self.site = self.root / "sites" / self._sites[1]

        self._copy(source)
        self._write_stand_ins()
        self.configure()

    def _copy(self, source):
        for path in sorted(source.rglob("*")):
            copy = self.folder / self._adapted(str(path.relative_to(source)))
            if path.is_dir():
                copy.mkdir(0o700)
            else:
                copy.touch(0o600)
                copy.write_text(self._adapted(path.read_text("utf-8")), "utf-8")

    def _adapted(self, text):
        text = re.sub(r"\b[0-9]{10}\b", self._shifted_epoch, text)
        text = re.sub(r"\b[0-9]{4}-[0-9]{2}-[0-9]{2}([ T])[0-9:]{8}", self._shifted_date, text)
        text = text.replace(f'"{self._facts["user"]}"', f'"{self.user}"')
        return text.replace(*self._sites).replace(self._facts["folder"], str(self.folder))

    def _shifted_epoch(self, found):
        of_that_day = abs(int(found[0]) - self._facts["began"]) < 86400
        return str(int(found[0]) + self._shift) if of_that_day else found[0]

    def _shifted_date(self, found):
        return (datetime.fromisoformat(found[0]) + timedelta(seconds=self._shift)).isoformat(found[1])

    def _write_stand_ins(self):
        self.bin.mkdir()
        (self.folder / "calls").touch()
        start = [sys.executable, "-IS", str(Path(__file__).with_name("stand_in.py")), str(self.folder)]
        for tool in (*QUERY_TOOLS[self.name], *CHANGING_TOOLS[self.name]):
            self.replace_tool(tool, f'exec {shlex.join(start)} {tool} "$@"')

    def replace_tool(self, tool, script):
        write_program(self.bin / tool, f"#!/bin/sh\n{script}\n")

    def configure(self, **settings):
        self._settings.update(settings)
        lines = [f"{name} = {value}\n" for name, value in self._settings.items()]
        (self.folder / "settings.ini").write_text(f"[{self.name}]\n" + "".join(lines))

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    def changes(self):
        """The calls that would have changed something on a real scheduler."""
        return [call for call in self.calls() if call[0] in CHANGING_TOOLS[self.name] and "-dry-run" not in call]

    def id(self, case):
        return self.cases[case]["ids"][0]

    def batch(self, case):
        return self.site / "batches" / self._adapted(self.cases[case]["batch"])

    def cli(self, verb, *arguments, **options):
        return run_script(verb, "--executor", self.name, *arguments, **options)

    def records(self, *cases):
        return self.cli("get_info", "--id", ",".join(i for case in cases for i in self.cases[case]["ids"])).json

    def repeat(self, case, spec=None, **options):
        """Submits a case again under its token."""
        stored = self.cases[case]
        self.configure(**stored.get("settings", {}))
        array = ["--array", stored["array"]] if "array" in stored else []
        run = self.cli("submit", "--token", stored["token"], *array, stdin=spec or stored["spec"], **options)
        self.configure(**dict.fromkeys(stored.get("settings", {}), ""))
        return run


@pytest.fixture(params=["htcondor", "oar"])
def old(request, folder, monkeypatch):
    monkeypatch.setenv("PSIJ_EXT_CONFIG", str(folder / "settings.ini"))
    name, _, release = request.param.partition("-")
    return OldFiles(name, folder, release or 1)
