"""HTCondor's commands, over a table of jobs."""

import json
import os
import re
import time
from collections import defaultdict
from functools import lru_cache

from support.scripted.cluster import ScriptedCluster, ScriptedJob
from support.scripted.watcher import ScriptedWatcher

_STATUS = {"waiting": 1, "running": 2, "removed": 3, "exited": 4, "held": 5}
_OPERATORS = {"=?=": "==", "=!=": "!=", "&&": "and", "||": "or", "true": "True", "false": "False"}
_OPERATORS["!"] = "not "
_EXPRESSIONS = ("PsijNow", "JobAdInformationAttrs", "PeriodicRemoveReason", "PsijLooping")
_EVENTS = {
    "waiting": (13, "Job was released.\n\tvia condor_release"),
    "held": (12, "Job was held.\n\t{reason}\n\tCode 1 Subcode 0"),
    "running": (1, "Job executing on host: <127.0.0.1>"),
    "exited": (5, "Job terminated.\n\t(1) Normal termination (return value {code})"),
    "removed": (9, "Job was aborted.\n\t{reason}"),
}


@lru_cache(64)
def _compiled(constraint):
    python = re.sub(r'"[^"]*"|=[?!]=|!=?|&&|\|\||\w+', lambda word: _OPERATORS.get(word[0], word[0]), constraint)
    return compile(python, "constraint", "eval")


def _meets(ad, constraint):
    return eval(_compiled(constraint), {}, defaultdict(lambda: None, ad))


def _read_submit_file(text):
    """The commands of each job."""
    head, _, queue = text.partition("\nqueue ")
    commands = dict(line.split(" = ", 1) for line in head.splitlines())
    first, *table = queue.splitlines()
    count_or_columns = first.split()[0]
    rows = [dict(zip(count_or_columns.split(","), line.split())) for line in table[:-1]] or [{}] * int(count_or_columns)

    def expand(value, row):
        return re.sub(r"\$\((psij_\w+)\)", lambda name: expand({**commands, **row}[name[1]], row), value)

    # What only the first job is given, the others have from their cluster's ad.
    commands = {key: value.replace("_$(Process))", "_0)") for key, value in commands.items()}
    return [{key: expand(value, row) for key, value in commands.items()} for row in rows]


class ScriptedHTCondor(ScriptedCluster):
    name = "htcondor"
    tools = ("condor_submit", "condor_q", "condor_history", "condor_hold", "condor_release", "condor_rm")
    tools += ("condor_config_val", "condor_status", "condor_qedit", "condor_ping", "condor_reschedule")
    submit_tool, query_tool, delete_tool = "condor_submit", "condor_q", "condor_rm"
    unknown_id = "999.0"
    outage = "ERROR: Can't find address of local schedd"
    too_many = "Number of submitted jobs would exceed MAX_JOBS_PER_SUBMISSION"
    configuration_file = "/etc/condor/condor_config"
    _last_cluster = 0

    def __init__(self, host):
        super().__init__(host)
        host.programs["condor_config_val"] = self.condor_config_val  # it reads files, whatever the daemons do
        self.configuration = {"FILESYSTEM_DOMAIN": "site", "UID_DOMAIN": "site"}
        #: For each slot, whether it can use the submitter's files.
        self.slots_share = [True]

    def configure(self, **values):
        self.configuration.update(values)
        self.host.files[self.configuration_file] = repr(self.configuration).encode()

    def condor_config_val(self, arguments, _):
        found = [f"{name} = {value}\n" for name, value in self.configuration.items() if re.match(arguments[-1], name)]
        found.append(f"# Contributing configuration file(s):\n#\t{self.configuration_file}\n")
        return "".join(found) if "-dump" in arguments else (1, "", "Not defined")

    def condor_status(self, arguments, _):
        wants_sharing = not arguments[arguments.index("-constraint") + 1].startswith("!")
        return '[\n{"Name": "slot"}\n]' if wants_sharing in self.slots_share else ""

    def condor_ping(self, *_):
        return f"Remote Mapping:              {self.host.identity.user}@site\n"

    def condor_reschedule(self, *_):
        return ""

    def condor_submit(self, arguments, _):
        if "-dry-run" in arguments or "-capabilities" in arguments:
            return ""
        folder, cluster = os.path.dirname(arguments[-1]), self._last_cluster + 1
        if arguments[-1] not in self.host.files:
            return 1, "", "ERROR: Failed to open command file"
        jobs = []
        for proc, commands in enumerate(_read_submit_file(self.host.files[arguments[-1]].decode())):
            literals = {key[1:]: text for key, text in commands.items() if key[0] == "+" and text != "undefined"}
            ad = {name: json.loads(text) for name, text in literals.items() if name not in _EXPRESSIONS}
            ad["RequestMemory"] = int(commands.get("request_memory", "1").rstrip("M"))
            ad["JobUniverse"] = {"scheduler": 7, "local": 12}.get(commands["universe"], 5)
            state = "held" if commands.get("hold") == "true" else "waiting"
            member = None if ad.get("PsijWatcher") else proc
            own = {"ad": ad, "commands": commands, "log": commands.get("log")}
            jobs.append(ScriptedJob(f"{cluster}.{proc}", folder, member, state, self.now, own=own))
        if reason := self.refusal(jobs):
            return 1, "", f"ERROR: {reason}"
        self._last_cluster = cluster
        for job in jobs:
            self.jobs[job.id] = job
            self._log(job, 0, "Job submitted from host: <127.0.0.1>")
        if jobs[0].is_watcher:
            self._start_watcher(jobs[0])
        return f"{jobs[0].id} - {jobs[-1].id}\n"

    def _start_watcher(self, job):
        self._watcher_job = job
        if self.has_python:
            self.change(job, "running")
            self.watcher = ScriptedWatcher(self.host, job.own["commands"]["executable"], job.id.partition(".")[0])
            self.watchers_started += 1
        else:
            self._end_with_bell(job, 86)

    def end_watcher(self):
        self.watcher = None
        self._end_with_bell(self._watcher_job, 0)

    def _end_with_bell(self, job, exit_code):
        self.end(job.id, exit_code)
        self.change(self.jobs[job.id.replace(".0", ".1")], "removed")

    def condor_qedit(self, arguments, _):
        jobs, pairs = self._selected(arguments, over=False), arguments[arguments.index("-constraint") + 2 :]
        for job in jobs:
            for name, text in zip(pairs[::2], pairs[1::2]):
                job.own["ad"][name] = None if text == "undefined" else json.loads(text)
        return "Set attribute" if jobs else (1, "", "Queue transaction failed.  No attributes were set.")

    def _reason(self, job):
        usual = "via condor_hold" if job.state == "held" else "via condor_rm"
        return f"{job.own.get('reason') or usual} (by user alice)"

    def lose_everything(self):
        self.jobs.clear()
        self.watcher = None
        self._last_cluster = 0

    def _log(self, job, event, text):
        cluster, proc = map(int, job.id.split("."))
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(self.now))
        if job.own["log"]:
            self.host.grow(job.own["log"], f"{event:03} ({cluster:03}.{proc:03}.000) {stamp} {text}\n...\n")

    def note_in_file(self, job):
        event, text = _EVENTS[job.state]
        self._log(job, event, text.format(code=job.exit_code, reason=self._reason(job)))

    def can_start(self, job):
        return job.state == "waiting" and job.own["ad"].get("PsijReady") is not False

    def _ad(self, job):
        cluster, proc = map(int, job.id.split("."))
        ad = {
            **{"ClusterId": cluster, "ProcId": proc, "JobStatus": _STATUS[job.state], "Owner": job.owner},
            **{"QDate": job.submitted, "JobCurrentStartDate": job.started, "EnteredCurrentStatus": job.ended},
            **{"ExitCode": job.exit_code, "NumJobStarts": int(bool(job.started))},
            **({"HoldReasonCode": 1, "HoldReason": self._reason(job)} if job.state == "held" else {}),
            **({"RemoveReason": self._reason(job)} if job.state == "removed" else {}),
            "HoldReasonSubCode": job.own.get("subcode"),
            **job.own["ad"],
        }
        return {name: value for name, value in ad.items() if value is not None}

    def _selected(self, arguments, *, over):
        jobs = [job for job in self.jobs.values() if job.is_over == over]
        if "-constraint" in arguments:
            return [job for job in jobs if _meets(self._ad(job), arguments[arguments.index("-constraint") + 1])]
        named = set(arguments[: arguments.index("-match")] if "-match" in arguments else arguments)
        return [job for job in jobs if named & {job.id, job.id.partition(".")[0], job.owner}]

    def _listing(self, arguments, *, over):
        wanted = arguments[arguments.index("-attributes") + 1].split(",")
        ads = [self._ad(job) for job in self._selected(arguments, over=over)]
        ads = [{name: ad[name] for name in wanted if name in ad} for ad in ads]
        if "-jsonl" in arguments:
            return "".join(f"{json.dumps(ad)}\n" for ad in ads)
        return "[\n" + "\n,\n".join(json.dumps(ad, indent=0) for ad in ads) + "\n]\n" if ads else ""

    def condor_q(self, arguments, _):
        if "-version" in arguments:
            return "$CondorVersion: 23.9.6 $\n"
        return "" if "-factory" in arguments else self._listing(arguments, over=False)

    def condor_history(self, arguments, _):
        if "-af" in arguments:
            return "".join(f"{job.owner}\n" for job in self.jobs.values() if job.is_over)
        return self._listing(arguments, over=True)

    def _act(self, arguments, state):
        lines = []
        for job in self._selected(arguments, over=False):
            allowed = job.owner == self.host.identity.user
            lines.append(f"job_{job.id.replace('.', '_')} = {1 if allowed else 5}\n")
            if allowed:
                options = dict(zip(arguments, arguments[1:]))
                job.own.update(reason=options.get("-reason"), subcode=int(options.get("-subcode", 0)))
                self.change(job, state)
        if "-constraint" not in arguments:
            gone = [word for word in arguments[1:] if not any(word.replace(".", "_") in line for line in lines)]
            lines += [f"job_{word.replace('.', '_')} = 2\n" for word in gone]
        return 0 if any(line.endswith("= 1\n") for line in lines) else 1, "".join(lines), ""

    def condor_hold(self, arguments, _):
        return self._act(arguments, "held")

    def condor_release(self, arguments, _):
        return self._act(arguments, "waiting")

    def condor_rm(self, arguments, _):
        return self._act(arguments, "removed")
