"""The exact calls of Open OnDemand's psij adapter (tests/data/ondemand), locally and through sshd."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, DATA, eventually, write_program

SUBMITS = json.loads((DATA / "ondemand/submits.json").read_text())


class Portal:
    def __init__(self, bed, ssh):
        self.bed, self._ssh, self.workdir = bed, ssh, bed.folder / "workdir"
        self.workdir.mkdir()
        Path("ood_tmp").mkdir()
        site = f"#!/bin/sh\nexport HOME={bed.folder} PSIJ_EXT_CONFIG={bed.ini}\n"
        self._shim = write_program(
            bed.folder / "shim", f'{site}exec {sys.executable} {CHECKOUT}/scripts/psij-ext-ood "$@"'
        )

    def call(self, script, *arguments, stdin=""):
        command = [
            *self._ssh,
            self._shim,
            f"/opt/ood/gems/ood_core/lib/ood_core/job/adapters/psij/{script}",
            *arguments,
        ]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, cwd="/")

    def submit(self, name, script=None):
        captured = SUBMITS[self.bed.name][name]
        Path("ood_tmp/run.sh").write_text(script or captured["run.sh"])
        done = self.call("submit.py", self.bed.name, stdin=captured["stdin"].replace("WORKDIR", str(self.workdir)))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def act(self, verb, native_id):
        return self.call(f"{verb}.py", f"--id={native_id}", f"--executor={self.bed.name}")

    def info(self, native_id):
        return json.loads(self.act("get_info", native_id).stdout)

    def ended(self, native_id):
        self.bed.wait(native_id)
        return self.info(native_id)[0]


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.full_on_oar), "submit_host"])
def portal(bed, sshd, request):
    return Portal(bed, [*sshd.ssh, "login"] if request.param == "submit_host" else [])


def test_an_interactive_app(portal):
    script, go = portal.bed.barrier()
    captured = SUBMITS[portal.bed.name]["interactive app"]["run.sh"]
    first = portal.submit("interactive app", captured.replace("sleep 3", script))
    second = portal.submit("native options")
    assert portal.bed.cluster.jobs_from(portal.bed.folder) in ([first, second], [second, first])

    portal.bed.reached()
    assert (portal.workdir / "output.log").read_text() == "${HOME} it's\nx\nerr\n"
    (running,) = eventually(lambda: [r for r in portal.info(first) if r["current_state"] == "ACTIVE"])
    assert (running["name"], running["duration"], running["process_count"]) == ("sys/dashboard/sys/jupyter", 5400, 2)
    assert running["resourcelist"][0]["name"] and running["wall_time"] >= 0
    go.touch()
    assert [portal.ended(first)[key] for key in ("current_state", "real_state", "exit_code")] == [
        "COMPLETED",
        "FAILED",
        3,
    ]

    record = portal.ended(second)
    assert (record["real_state"], (portal.workdir / "stdout.txt").read_text()) == ("COMPLETED", "second\n")
    assert record["duration"] != 600
    raw = json.dumps(portal.bed.cluster.raw(second))
    assert all(words in raw for words in portal.bed.cluster.traces_of_native_options)


def test_hold_release_and_delete(portal):
    native_id, unknown = portal.submit("waiting"), portal.bed.cluster.unknown_id
    for verb, state in (("hold", "HELD"), ("release", "QUEUED")):
        assert portal.act(verb, native_id).returncode == 0
        assert [r["current_state"] for r in portal.info("") if r["native_id"] == native_id] == [state]
        assert "Invalid job id specified" in portal.act(verb, unknown).stderr
    assert portal.act("delete", native_id).returncode == 0
    assert portal.ended(native_id)["current_state"] == "COMPLETED"
    assert [portal.act("delete", gone).returncode for gone in (native_id, unknown)] == [0, 0]
    assert portal.info(unknown) == []

    portal.bed.replace_tool(portal.bed.cluster.query_tool, "exit 1")
    failed = portal.act("get_info", native_id)
    assert failed.returncode == 3 and "Invalid job id" not in failed.stderr
