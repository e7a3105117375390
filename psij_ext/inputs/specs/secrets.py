"""Tells secrets from ordinary variables, and keeps them out of what is stored for a resubmit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from psij_ext.core.errors import Refused
from psij_ext.core.lazy import once_for_each_object
from psij_ext.core.request import Request
from psij_ext.inputs.specs.spec import REFERENCE, literal

# The words of a name are its parts between underscores.
_ENDINGS_OF_SECRETS = ("SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "SSHPASS")
#: These have other meanings, so a quantity or a path is no secret under them.
_DOUBTFUL_WORDS = frozenset(("PASS", "PWD", "PW", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "CREDS", "JWT"))
_KINDS_OF_KEY = "API|ACCESS|PRIVATE|SECRET|AUTH|APP|ACCOUNT|STORAGE|CLIENT|MASTER|SIGNING|ENCRYPTION|LICEN[CS]E|SSH|GPG"
#: A language model's tokens.
_KINDS_OF_PLAIN_TOKEN = frozenset(
    ("MAX", "MIN", "NUM", "PER", "PAD", "BOS", "EOS", "UNK", "SEP", "CLS", "MASK", "START", "STOP", "END")
)
#: A name that ends so says something about a secret, and holds it only if the value looks random.
_ABOUT_A_SECRET = frozenset(
    (
        *("FILE", "PATH", "DIR", "SOCK", "URL", "URI", "ENDPOINT", "HOST", "NAME", "USER", "USERNAME", "HELPER"),
        *("TYPE", "MODE", "METHOD", "LENGTH", "LEN", "SIZE", "LIMIT", "COUNT", "BUDGET", "TIMEOUT", "TTL"),
    )
)
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY( BLOCK)?-----|hooks\.slack\.com/services/|\bBearer +[\w.~+/-]{8}"
    r"|https?://[\w-]{20,}@|--(password|token|api-key) +[^\s$-]"
    r"""|(?i:(password|passwd|secret|_token|api_?key|accountkey)"?[=:] ?"?|[?&;](token|sig|pwd)=)[^\s$"'/]"""
    r"|(?<![\w.-])(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|[sr]k_live_|hf_|AIza|ya29\.|pypi-AgE|npm_|eyJ)"
    r"(?=[\w-]*[A-Z0-9])[\w-]{20}|\b(AKIA|ASIA)[A-Z0-9]{16}\b"
).search
_IS_QUANTITY = re.compile(r"[-+]?([0-9]{1,5}|[0-9]*\.[0-9]+)(e-?[0-9]+)?").fullmatch
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off")

Variables = tuple[tuple[str, str], ...]


@lru_cache(1024)  # each submit asks twice about the whole environment
def is_secret(name: str, value: str) -> bool:
    if value.lower() in _SWITCHES:
        return False
    is_function = name.startswith("BASH_FUNC_")
    return (not is_function and _is_named_as_secret(name.upper(), value)) or bool(_SECRET_VALUE(value))


def _is_named_as_secret(name: str, value: str) -> bool:
    words = [word.rstrip("0123456789") for word in name.split("_")]
    is_path = value.startswith(("/", "~/")) and ("/" in value[1:] or not _looks_random(value))
    is_random = not (is_path or "://" in value) and _looks_random(value)
    if "WEBHOOK" in words and "://" in value:
        return True
    if (words[-1] in _ABOUT_A_SECRET and not is_random) or (is_path and words[-1] == "CREDENTIALS"):
        return False
    if any(word.endswith(_ENDINGS_OF_SECRETS) for word in words):
        return True
    if "KEY" in name and re.search(f"({_KINDS_OF_KEY})_?KEYS?(_|$)", name):
        return True
    if is_random and "PUBLIC" not in words and re.search("(KEYS?|TOKENS?)(_|$)|SESSION$|^OP_SESSION_", name):
        return True
    if _IS_QUANTITY(value):
        return False
    if any(word.endswith("TOKEN") for word in words) and _KINDS_OF_PLAIN_TOKEN.isdisjoint(words):
        return True
    return not _DOUBTFUL_WORDS.isdisjoint(words) and len(value) > 3 and not is_path


def _looks_random(value: str) -> bool:
    runs = re.findall("[A-Za-z0-9]{12,}", re.sub(r"(?<=[0-9a-f]{4})-(?=[0-9a-f]{4})", "", value))  # a UUID is one run
    return any(not (run.isalpha() or run.isdecimal()) for run in runs)


def referred_to(request: Request) -> set[str]:
    """The inherited variables that its own environment names, as `${NAME}`."""
    values = [value for value in request.environment.values() if "${" in value and request.inherit_environment]
    return {name for value in values for escaped, name in REFERENCE.findall(value) if not escaped}


def _parted(variables: Variables) -> tuple[Variables, tuple[str, ...]]:
    secret = tuple(name for name, value in variables if is_secret(name, value))
    return tuple(pair for pair in variables if pair[0] not in secret), secret


def without_secrets(requests: Iterable[Request]) -> Iterator[Request]:
    """As they may be stored. What the user wrote out in a spec stays."""
    parted = once_for_each_object(_parted)
    for request in requests:
        if request.passed_on:
            own = request.environment
            kept = {name: own[name] for name in own if not (name in request.passed_on and is_secret(name, own[name]))}
            request = request._replace(environment=kept)
        if request.inherited and (secret := parted(request.inherited)[1]):
            names = tuple(dict.fromkeys(request.unstored + secret)) if request.unstored else secret
            request = request._replace(inherited=parted(request.inherited)[0], unstored=names)
        yield request


def with_present_secrets(request: Request, callers: Mapping[str, str], logins: Mapping[str, str]) -> Request:
    """For a stored request. Over ssh, the caller's variables are not those that a job inherits."""
    if not (request.passed_on or request.unstored):
        return request
    own, lacking = request.environment, [name for name in request.unstored if name not in logins]
    passed = [name for name in request.passed_on if name not in own]
    needed = [name for name in referred_to(request) if name not in own or f"${{{name}}}" in own[name]]
    if missing := sorted({*(name for name in passed if name not in callers), *set(needed).intersection(lacking)}):
        refusal = Refused(f"a job needs {', '.join(missing)}, which this login lacks, so nothing was sent")
        raise refusal.advised("Secrets are never stored: export it, and resubmit again.")
    if dropped := ", ".join(name for name in lacking if name not in own and request.inherit_environment):
        warning = f"not stored, as they look like secrets, and not set in this login: {dropped}"
        request = request._replace(warnings=(*request.warnings, warning))
    return request._replace(environment={**{name: literal(callers[name]) for name in passed}, **own})
