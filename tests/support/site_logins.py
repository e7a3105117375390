"""A user's own ssh config, and real servers on loopback that stand for a site's login hosts."""

import os
import re
import signal
import subprocess

from psij_ext.host.ssh.connection import Connection, Route
from support import write_program


class Logins:
    """`site` is the host's name in the config. What ssh asks is answered by a program that counts the prompts."""

    url = "ssh://site"

    def __init__(self, folder, start_sshd, monkeypatch):
        self.folder, self._start_sshd = folder, start_sshd
        self.config, self.home = folder / "user_config", folder / "far-home"
        self.ssh = ["/usr/bin/ssh", "-F", str(self.config)]
        self.config.touch()
        self.home.mkdir()
        (folder / "prompts").touch()
        answers = f'echo >>{folder}/prompts; case $1 in *yes/no*) echo yes ;; *) echo "one code" ;; esac'
        monkeypatch.setenv("SSH_ASKPASS", str(write_program(folder / "askpass", f"#!/bin/sh\n{answers}\n")))
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def server(self, name="site", *lines, prompts=False, options=()):
        """A key with a passphrase stands for a second factor."""
        server = self._start_sshd(f"-oSetEnv=HOME={self.home}", *options)
        if prompts:
            subprocess.run(["ssh-keygen", "-q", "-p", "-N", "one code", "-f", server.folder / "user"], check=True)
        self.alias(name, server, *lines)
        return server

    def alias(self, name, server, *lines):
        own = (
            f"Port {server.port}",
            f"IdentityFile {server.folder}/user",
            f"UserKnownHostsFile {server.folder}/known_hosts",
        )
        with open(self.config, "a") as config:
            config.write("\n".join([f"Host {name}", *lines, "HostName 127.0.0.1", *own, ""]))

    @property
    def prompts(self):
        return (self.folder / "prompts").read_text().count("\n")

    def kill_master(self):
        socket = Connection(Route(self.url, tuple(self.ssh))).live_socket()
        said = subprocess.run([*self.ssh, "-S", socket, "-O", "check", "site"], capture_output=True, text=True).stderr
        os.kill(int(re.search(r"pid=([0-9]+)", said)[1]), signal.SIGKILL)


def logins_at(server):
    """How many were accepted, and how many connections ended before one was."""
    log = (server.folder / "log").read_text()
    return log.count("Accepted "), len(re.findall(r"Connection (closed|reset) by .*preauth", log))
