"""Makes HTCondor history files out of a real record."""

import re

from support import DATA

_REAL = (DATA / "htcondor-23.9/history").read_text().partition("*** ")[0]


def history_text(cluster, owner="alice", **changes):
    """The captured job 1.0 with other values, given as ClassAd text; None takes an attribute away."""
    text = _REAL
    for name, value in {"ClusterId": cluster, "Owner": f'"{owner}"', **changes}.items():
        text = re.sub(rf"(?m)^{name} = .*\n", "", text) + ("" if value is None else f"{name} = {value}\n")
    return f'{text}*** Offset = 0 ClusterId = {cluster} ProcId = 0 Owner = "{owner}" CompletionDate = 1798178888\n'


def write_history(path, clusters):
    template = history_text(987654321, "OWNER", Iwd='"/home/OWNER/run 987654321"')
    with open(path, "w") as file:
        for cluster in clusters:
            file.write(template.replace("987654321", str(cluster)).replace("OWNER", f"user{cluster % 500}"))
