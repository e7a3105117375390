"""Calls the Open OnDemand adapter of integrations/ondemand, in a Ruby process that has no UTF-8 locale."""

import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from support import CHECKOUT, need

ADAPTER = CHECKOUT / "integrations/ondemand"


class AdapterError(Exception):
    """A JobAdapterError."""


def _as_bytes(value):
    if isinstance(value, dict):
        return {key: _as_bytes(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_bytes(item) for item in value]
    return os.fsencode(value).decode("latin-1") if isinstance(value, (str, Path)) else value


class Portal:
    """Has the adapter's methods. Their results come as plain values, with times in epoch seconds."""

    def __init__(self, folder, **job):
        need(shutil.which("ruby"), "Ruby")
        self.bin, self._cluster_file = folder / "portal-bin", folder / "clusters.d/testbed.yml"
        self.bin.mkdir()
        self._cluster_file.parent.mkdir()
        self.environment = {"LC_ALL": "C", "PATH": f"{self.bin}:{os.environ['PATH']}"}
        self.directory, self.log = folder, ""
        self._job = {"adapter": "psij_ext"}
        self.configure(**job)

    def configure(self, **job):
        """Changes the `job` part of the cluster file."""
        self._job.update(job)
        self._cluster_file.write_text(json.dumps({"v2": {"job": self._job}}, default=str))

    def submit(self, content="true", *, after=(), afterok=(), afternotok=(), afterany=(), **fields):
        parents = {"after": after, "afterok": afterok, "afternotok": afternotok, "afterany": afterany}
        return self._call("submit", {"content": content, **fields}, **parents)

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, /, *arguments, **keywords):
        done = subprocess.run(
            ["ruby", "--disable-gems", "-I", ADAPTER, Path(__file__).with_name("driver.rb"), self._cluster_file],
            input=json.dumps(_as_bytes([name, arguments, keywords])).encode(),
            env={**os.environ, **self.environment},
            cwd=self.directory,
            capture_output=True,
        )
        self.log = done.stderr.decode(errors="replace")
        assert done.returncode == 0, self.log
        answer = json.loads(done.stdout)
        if "error" in answer:
            raise AdapterError(answer["error"])
        return answer["result"]
