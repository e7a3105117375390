"""OAR 2.5's commands, over a table of jobs."""

import json
import os
import re
import shlex

from support.scripted.cluster import ScriptedCluster, ScriptedJob
from support.scripted.watcher import ScriptedWatcher

_WORDS = {"waiting": "Waiting", "held": "Hold", "running": "Running", "exited": "Terminated", "removed": "Error"}
_COMMAND_LINE = f"/proc/{os.getpid()}/cmdline"
_ONLY_IN_FULL = ("events", "exit_code", "stopTime")


class ScriptedOar(ScriptedCluster):
    name = "oar"
    tools = ("oarsub", "oarnodes", "oarstat", "oarhold", "oarresume", "oardel", "bash")
    submit_tool, query_tool, delete_tool = "oarsub", "oarstat", "oardel"
    unknown_id = "999"
    outage = "DB connection error"
    too_many = "[ADMISSION RULE] Error: the array exceeds the limit"
    #: Seconds until the server acts on a hold or release.
    delay = 0
    #: The properties of each.
    nodes = ({},)
    #: The ids of the jobs that oarsub did not get to the end of.
    half_written = ()
    _last_id = 0

    def oarsub(self, arguments, directory):
        commands = [arguments[-1]]
        if "--array-param-file" in arguments:
            path = f"{directory}/{arguments[arguments.index('--array-param-file') + 1]}"
            if path not in self.host.files:
                return 12, "", "An error occured while reading the parameter file"
            commands = [f"{arguments[-1]} {line}" for line in self.host.files[path].decode().splitlines()]
        jobs = []
        for number, command in enumerate(commands, self._last_id + 1):
            _, _, script, *parameters = shlex.split(command)
            member = int(parameters[0]) if parameters else None
            state = "held" if "--hold" in arguments else "waiting"
            own = {"command": command, "name": arguments[0].partition("=")[2], "events": []}
            jobs.append(ScriptedJob(str(number), os.path.dirname(script), member, state, self.now, own=own))
        if reason := self.refusal(jobs):
            return 254, "OAR_JOB_ID=-2\n", reason
        self._last_id += len(jobs)
        self.jobs.update((job.id, job) for job in jobs)
        return "".join(f"OAR_JOB_ID={job.id}\n" for job in jobs)

    def oarnodes(self, arguments, _):
        resources = (
            {"network_address": f"n{n}", "resource_id": n, "type": "default", **own} for n, own in enumerate(self.nodes)
        )
        return json.dumps({str(resource["resource_id"]): resource for resource in resources})

    def lose_everything(self):
        self.jobs.clear()
        self._last_id = 0

    def note_in_file(self, job):
        if job.state == "running" or (job.is_over and job.started):
            self.host.grow(f"{job.folder}/progress", f"{job.member} {'end' if job.is_over else 'start'}\n")

    def bash(self, arguments, _):
        program, verb = arguments
        assert verb == "detach"
        if not self.has_python:
            return 86, "", ""
        self.host.files[_COMMAND_LINE] = program.encode()
        self.watcher = ScriptedWatcher(self.host, program)
        self.watchers_started += 1
        return ""

    def end_watcher(self):
        self.watcher = None
        del self.host.files[_COMMAND_LINE]

    def resubmit(self, native_id):
        """As after a pre-emption. Gives the new id."""
        old = self.jobs[native_id]
        self._last_id += 1
        own = {**old.own, "events": [], "resubmit_job_id": int(old.id)}
        new = ScriptedJob(str(self._last_id), old.folder, old.member, "waiting", self.now, own=own)
        self.jobs[new.id] = new
        old.own["events"].append({"type": "RESUBMIT_JOB_AUTOMATICALLY", "description": f"(new id = {new.id})"})
        self.change(old, "removed")
        return new.id

    def _record(self, job, full):
        record = {
            **{"Job_Id": int(job.id), "state": _WORDS[job.state], "owner": job.owner, "queue": "default"},
            **{"submissionTime": job.submitted, "startTime": job.started or 0, "stopTime": job.started and job.ended},
            "exit_code": job.exit_code and job.exit_code << 8,
            "resubmit_job_id": 0,
            **job.own,
        }
        return {key: value for key, value in record.items() if full or key not in _ONLY_IN_FULL}

    def _history(self, sql):
        def number(after, otherwise):
            found = re.search(f"{after} ([0-9]+)", sql)
            return int(found[1]) if found else otherwise

        jobs = [job for job in self.jobs.values() if int(job.id) < number("job_id <", 2**31)]
        jobs = [job for job in jobs if (job.ended >= number("stop_time >=", 0) if job.is_over else "UNION" in sql)]
        jobs = [job for job in jobs if "resubmit_job_id" in job.own or "resubmit_job_id" not in sql]
        return jobs[::-1][: number(r"job_id < [0-9]+ ORDER BY job_id DESC LIMIT", None)]

    def oarstat(self, arguments, _):
        if "-V" in arguments:
            return "OAR version : 2.5.9\n"
        if "-j" in arguments:
            jobs = [self.jobs[word] for word in arguments if word in self.jobs]
        elif "job_state_logs" in arguments[-1]:
            asked = re.search(r"IN \(([0-9,]+)\)", arguments[-1])[1].split(",")
            jobs = [self.jobs[job_id] for job_id in asked if job_id in self.half_written]
        elif "--sql" in arguments and "'Terminated'" in arguments[-1]:
            jobs = self._history(arguments[-1])
        elif "--sql" in arguments:
            text = re.search("command LIKE '%(.*)%'", arguments[-1])[1]
            jobs = [job for job in self.jobs.values() if text in job.own["command"]]
        else:
            owner = arguments[-1] if "-u" in arguments else None
            jobs = [job for job in self.jobs.values() if not job.is_over and owner in (None, job.owner)]
        if "-s" in arguments:
            return json.dumps({job.id: _WORDS[job.state] for job in jobs})
        return json.dumps({job.id: self._record(job, "-f" in arguments) for job in jobs}) if jobs else ""

    def _request(self, arguments, verb, before, after):
        lines = []
        for job in (self.jobs[word] for word in arguments if word != "0"):
            if job.owner != self.host.identity.user:
                lines.append(f"Cannot {verb} {job.id} : you are not the right user.\n")
            elif job.state != before:
                lines.append(f"Cannot {verb} {job.id} : the job is not in the right state.\n")
            else:
                lines.append(f"[{job.id}] {verb.title()} request was sent to the OAR server.\n")
                job.own["events"].append({"type": {"hold": "HOLD_WAITING_JOB", "resume": "RESUME_JOB"}[verb]})
                self.host.clock.after(self.delay, lambda job=job: job.state == before and self.change(job, after))
        self.host.clock.sleep(0)
        return "".join(lines)

    def oarhold(self, arguments, _):
        return self._request(arguments, "hold", "waiting", "held")

    def oarresume(self, arguments, _):
        return self._request(arguments, "resume", "held", "waiting")

    def oardel(self, arguments, _):
        lines = []
        for job in (self.jobs[word] for word in arguments):
            if job.owner != self.host.identity.user:
                lines.append(f"Cannot frag {job.id} ; You are not the right user.\n")
                continue
            lines.append(f"Deleting the job = {job.id} ...REGISTERED.\n")
            if not job.is_over:
                job.own["events"].append({"type": "FRAG_JOB_REQUEST", "description": "User alice", "date": self.now})
                self.change(job, "removed")
        return "".join(lines)
