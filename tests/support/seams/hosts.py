"""The hosts, which run commands and keep files, here or over ssh."""

from psij_ext.host import Command, Result, process
from psij_ext.host.base import FILE, Identity, Item
from psij_ext.host.local import LocalHost
from psij_ext.host.ssh import channel, connection
from psij_ext.host.ssh import host as ssh_host
from psij_ext.host.ssh.connection import Route
from psij_ext.host.ssh.host import SshHost
