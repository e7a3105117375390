"""The variables that a login gives on another machine. ssh alone reads no profile."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Optional

from psij_ext.core.errors import Error
from psij_ext.core.text import quote
from psij_ext.host.ssh.connection import LOGIN
from psij_ext.host.ssh.notes import Notes
from psij_ext.inputs.specs.secrets import is_secret
from psij_ext.inputs.specs.spec import SHELL_VARIABLE, VARIABLE_NAME

#: What a login does to a session's variables. None unsets one.
Changes = Mapping[str, Optional[str]]

#: For so long, a process that submits nothing takes an earlier one's word, and is spared a slow profile.
_SECONDS_KEPT = 300
#: The schedulers' commands may sign in with these.
_FOR_COMMANDS = re.compile("(?i)_CONDOR_|BEARER_TOKEN|OAR_|X509_|KRB5").match
_END = "psij_login_end=1"
#: The exit code of a shell that was killed at its time limit.
TOO_SLOW = "137"


def script(seconds: float) -> str:
    """Prints the session's variables, an empty entry, those of the login, and the shell's exit code.

    The request goes to stdin, so that it reaches any other shell that the profile starts, and after some lines for a
    profile to read. `exec` keeps a logout script from running. The answer has a way of its own, as a profile may print,
    or send its output elsewhere.
    """
    request = quote("\n" * 5 + f"exec /usr/bin/env -0 {_END} >>/proc/") + "$psij_pid/fd/1"
    shell = f'timeout --foreground -s KILL {seconds:f} "${{SHELL:-/bin/sh}}" -l &>/dev/null <<<{request}'
    return f"env -0; printf '\\0'; (psij_pid=$BASHPID; {shell}; printf '%s\\0' $?) | cat"


def variables(entries: list[str]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in entries)


def _merged_path(login: list[str], session: list[str]) -> str:
    """/etc/profile may set it anew. What `ssh HOST COMMAND` finds must still be found, and before the system's own."""
    added = takewhile(lambda folder: folder not in session, login)
    lost = takewhile(lambda folder: folder not in login, session)
    return ":".join(filter(None, dict.fromkeys([*added, *lost, *login, *session])))


def changes_in(entries: list[str]) -> Changes | None:
    """From what `script` printed. None if the profile left no shell to ask."""
    if _END not in entries:
        return None
    middle = entries.index("")
    session, login = variables(entries[:middle]), variables(entries[middle + 1 : entries.index(_END)])
    login["PATH"] = _merged_path(login.get("PATH", "").split(":"), session.get("PATH", "").split(":"))
    names = (name for name in {**session, **login} if name and not SHELL_VARIABLE(name))
    return {name: login.get(name) for name in names if login.get(name) != session.get(name)}


def applied(changes: Changes, session: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in {**session, **changes}.items() if value is not None}


def function(changes: Changes) -> str:
    """Bash that defines `psij_login`."""
    steps = [
        f"unset {name}" if value is None else f"export {name}={quote(value)}"
        for name, value in changes.items()
        if re.fullmatch(VARIABLE_NAME, name)
    ]
    return f"psij_login() {{ {'; '.join([*steps, ':'])}; }}\n"


def remember(notes: Notes, changes: Changes) -> None:
    """No secret is stored. If the commands may need one, nothing is."""
    secrets = [name for name, value in changes.items() if value and is_secret(name, value)]
    with suppress(Error):
        if any(map(_FOR_COMMANDS, secrets)):
            notes.forget(LOGIN)
        else:
            notes.write(LOGIN, json.dumps({name: value for name, value in changes.items() if name not in secrets}))


def recalled(notes: Notes) -> Changes | None:
    text = notes.recent(LOGIN, _SECONDS_KEPT)
    return json.loads(text) if text else None
