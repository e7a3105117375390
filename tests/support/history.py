"""Makes HTCondor history files out of a real record."""

import random
import re

from support import DATA

_REAL = (DATA / "htcondor-23.9/history").read_text().partition("*** ")[0]
_VARIED = {
    "(Last)?RemoteWallClockTime|C\\w+SlotTime": "{seconds}.0",
    "Activation(Execution)?Duration|CommittedTime|StatsLifetimeStarter": "{seconds}",
    "(Cumulative)?RemoteUserCpu": "{cpu}.0",
    "ResidentSetSize_RAW|ImageSize_RAW": "{memory}",
    "ResidentSetSize|ImageSize": "{rounded_memory}",
    "DiskUsage_RAW": "{disk}",
    "DiskUsage": "{rounded_disk}",
    "BytesSent|BytesRecvd": "{bytes}.0",
}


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


def write_busy_year(path, count, end):
    """A year up to `end`, in which times, ids, sizes and counters differ from job to job as they do at a site."""
    chance, template = random.Random(0), history_text(987654321, "OWNER", Iwd='"/home/OWNER/run 987654321"')
    template = template.replace("1798178886", "{submitted}").replace("1798178888", "{ended}")
    template = template.replace("987654321", "{cluster}").replace("OWNER", "{owner}").replace("#1.0#", "#{cluster}.0#")
    template = re.sub(r"(?m)^(JobStartDate|JobCurrentStart\w+|LastMatchTime) = .*", r"\1 = {started}", template)
    for names, field in _VARIED.items():
        template = re.sub(rf"(?m)^({names}) = .*", rf"\1 = {field}", template)
    with open(path, "w") as file:
        for cluster in range(1, count + 1):
            ended, seconds = end - (count - cluster) * 365 * 86400 // count, chance.randrange(1, 50_000)
            sizes = {name: chance.randrange(1000, 4_000_000) for name in ("memory", "disk", "bytes")}
            # HTCondor rounds the sizes that it matches on.
            rounded = {f"rounded_{name}": int(float(f"{size:.2g}")) for name, size in sizes.items()}
            times = {"ended": ended, "started": ended - seconds, "submitted": ended - seconds - cluster % 3000}
            used = {"seconds": seconds, "cpu": chance.randrange(seconds), **sizes, **rounded}
            file.write(template.format(cluster=cluster, owner=f"user{chance.randrange(500)}", **times, **used))
