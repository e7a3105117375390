"""The adapter of integrations/ondemand on the live schedulers: locally, with submit_host, and through the gate."""

import getpass
import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest

from support import CHECKOUT, eventually, write_program
from support.ondemand import AdapterError, Portal

AWKWARD = "é 'a' \"b\" ${HOME} $(id); \\ *\n\udcff"
USER = getpass.getuser()


def reach(portal, server):
    """The adapter's ssh reads no known_hosts file of the user's."""
    known = f"-oGlobalKnownHostsFile={server.folder}/known_hosts"
    write_program(portal.bin / "ssh", f'#!/bin/sh\nexec {" ".join(server.ssh)} {known} "$@"\n')
    portal.environment["OOD_SSH_PORT"] = str(server.port)
    portal.configure(submit_host="login")


@pytest.fixture
def route():
    return "local"


@pytest.fixture
def portal(bed, own_sshd, route):
    own = Portal(bed.folder, executor=bed.name, bin=bed.folder, config=bed.ini, submit_host="")
    own.environment["PSIJ_EXT_CONFIG"] = ""
    start = f"env HOME={bed.folder} {sys.executable} {CHECKOUT}/scripts/psij-ext"
    write_program(bed.folder / "psij-ext", f'#!/bin/sh\nexec {start} "$@"\n')
    if route == "submit_host":
        reach(own, own_sshd('-oForceCommand=echo "[]"; printf [; echo oh >&2; eval "$SSH_ORIGINAL_COMMAND"'))
    elif route == "gate":
        reach(own, server := own_sshd())
        keys = server.folder / "user.pub"
        keys.write_text(f'restrict,command="{start}-gate --config={bed.ini}" {keys.read_text()}')
        own.configure(config=None)
    return own


def routes(usual):
    """Without --full, a test takes only its usual route."""
    every = ("local", "submit_host", "gate")
    return pytest.mark.parametrize(
        "route", [pytest.param(route, marks=() if route == usual else pytest.mark.full) for route in every]
    )


def until(portal, job, status):
    return eventually(lambda: (info := portal.info(job))["status"] == status and info, timeout=150, pause=0.7)


def ids(rows):
    return [row["id"] for row in rows]


def ended(bed, portal, job):
    """The exit code of each task."""
    members = ids(portal.info(job)["tasks"]) or [job]
    codes = [record["exit_code"] for record in bed.wait(*members)]
    until(portal, job, "completed")
    return codes


@routes("submit_host")
def test_a_job_from_its_submit_to_its_end(bed, portal, route):
    workdir, (barrier, go) = bed.folder / "workdir", bed.barrier()
    output = workdir / ("é's $log" if bed.shares_disk else "é's log")  # file transfer refuses a $
    if route == "local":
        workdir.mkdir()
    Path("input").write_text("read\n")
    portal.environment["PORTAL_SECRET"] = "leaked"
    job = portal.submit(
        f'printf "%s|" "$1" "$TEXT" "$PORTAL_SECRET" $(printenv HOME PATH | wc -l); cat; echo e >&2; {barrier}; exit 3',
        **{"args": [AWKWARD], "job_environment": {"TEXT": AWKWARD}, "job_name": "sys/dashboard/é's app"},
        **{"workdir": workdir, "input_path": bed.folder / "input", "output_path": output},
        **{"shell_path": "/bin/bash", "cores": 2, "wall_time": 5400, "accounting_id": "usual", "submit_as_hold": True},
    )
    assert bed.cluster.jobs_from(bed.folder) == [job]
    (held,) = [info for info in portal.info_where_owner(USER) if info["id"] == job]
    assert (held["status"], held["job_name"], held["job_owner"]) == ("queued_held", "sys/dashboard/é's app", USER)

    portal.release(job)
    bed.reached()
    running = until(portal, job, "running")
    assert [running[key] for key in ("procs", "wallclock_limit", "accounting_id", "gpus")] == [2, 5400, "usual", 0]
    assert running["allocated_nodes"][0]["name"] and running["wallclock_time"] >= 0
    assert running["dispatch_time"] >= running["submission_time"] == held["submission_time"]
    with pytest.raises(AdapterError, match="It is running"):
        portal.hold(job)
    go.touch()
    assert ended(bed, portal, job) == [3]
    assert output.read_bytes() == os.fsencode(f"{AWKWARD}|{AWKWARD}||2|read\ne\n")


@routes("gate")
def test_an_array_from_job_composer(bed, portal):
    script = "#!/bin/bash\n#OAR -l nodes=1/core=2,walltime=0:10:00\necho out$PSIJ_ARRAY_INDEX; echo err >&2\n"
    array = portal.submit(script, workdir=bed.folder, job_array_request="1-3:2", submit_as_hold=True)
    child = portal.submit(workdir=bed.folder, afterok=array, output_path="child")
    info = portal.info(array)
    members = ids(info["tasks"])
    assert re.fullmatch("[a-z0-9-]{1,20}", array) and {*members, child} == {*bed.cluster.jobs_from(bed.folder)}
    assert (len(members), info["status"], info["wallclock_limit"]) == (2, "queued_held", 600)
    listed = ids(portal.info_all())
    assert listed.count(array) == 1 and child in listed and not {*members} & {*listed}

    portal.release(members[0])
    bed.wait(members[0])
    assert (portal.status(array), portal.status(child)) == ("queued_held", "queued")
    portal.release(array)
    assert (ended(bed, portal, array), ended(bed, portal, child)) == ([0, 0], [0])
    outputs = [Path(f"job-{member.partition('@')[0]}.out").read_text() for member in members]
    assert outputs == ["out1\nerr\n", "out3\nerr\n"]
    assert ids(portal.info_historic(opts={"job_ids": [array]})) == members


@pytest.mark.full_on_oar
@routes("local")
@pytest.mark.parametrize("indices", [None, "1-2"])
def test_hold_release_and_delete(bed, portal, indices):
    job = portal.submit(start_time=int(time.time()) + 3600, workdir=bed.folder, job_array_request=indices)
    for verb, status in (("hold", "queued_held"), ("release", "queued")):
        getattr(portal, verb)(job)
        assert portal.status(job) == status
    portal.delete(job)
    until(portal, job, "completed")
    portal.delete(job)
    assert not bed.cluster.unfinished_from(bed.folder)

    unknown = "array-000000000000" if indices else bed.cluster.unknown_id
    assert [getattr(portal, verb)(unknown) for verb in ("hold", "release", "delete")] == [None] * 3
    assert portal.status(unknown) == "completed"


@pytest.mark.full_on_oar
@routes("local")
def test_the_four_dependencies(bed, portal):
    barrier, go = bed.barrier()
    parent = portal.submit(f"{barrier}; exit 1", workdir=bed.folder)
    kinds = ("after", "afterok", "afternotok", "afterany")
    started, *others = [portal.submit(workdir=bed.folder, **{kind: parent}) for kind in kinds]
    assert ended(bed, portal, started) == [0]
    assert [portal.status(job) for job in others] == ["queued"] * 3
    go.touch()
    assert [ended(bed, portal, job) for job in others] == [[None], [0], [0]]
    assert portal.info(others[0])["native"]["cause"] == "dependency"


@pytest.mark.full_on_oar
@routes("gate")
def test_history(bed, portal):
    failed, deleted, held = [portal.submit("exit 1", workdir=bed.folder, submit_as_hold=hold) for hold in (0, 1, 1)]
    portal.delete(deleted)
    bed.wait(failed, deleted)
    own, began = [failed, deleted, held], datetime.fromisoformat(bed.began).astimezone(timezone.utc).isoformat()

    def history(**opts):
        return {*ids(portal.info_historic(opts=opts))} & {*own}

    assert history(**{"from": began}) == history(job_ids=own) == {failed, deleted}
    assert history(**{"from": began, "to": "2037-01-01", "states": ["CA"]}) == {deleted}
    assert history(**{"from": began, "states": ["CA", "PD"]}) == {deleted, held}
    assert history(job_ids=own, states=["FAILED"]) == {failed}
    assert history(job_ids=own, to=began) == history(**{"from": "2037-01-01"}) == history(to="2001-01-01") == set()


@routes("submit_host")
def test_the_site(bed, portal):
    assert portal.cluster_info().items() >= bed.cluster.totals.items()
    assert sum(node["procs"] for node in portal.nodes()) == bed.cluster.totals["total_processors"]
    Path("groups").write_text(f"* {USER} physics,chemistry\n")
    bed.configure(
        **{"accounts": "physics, chemistry"} if bed.name == "oar" else {"user_group_map": bed.folder / "groups"}
    )
    assert {(row["name"], row["cluster"]) for row in portal.accounts()} == {
        (name, "testbed") for name in ("physics", "chemistry")
    }
    assert [row["name"] for row in portal.queues()] == bed.cli("queues").column("name")
    assert portal.info_where_owner("nobody") == []
    assert portal.directive_prefix() == {"oar": "#OAR", "htcondor": None}[bed.name]


def test_fields_reach_the_scheduler(bed, portal):
    if bed.name == "oar":
        own, refused = {"queue_name": "default", "native": {"checkpoint": 7}, "rerunnable": True}, "priority"
        traces = ("--checkpoint=7", "idempotent", '"queue": "default"', "mail:me@example.org")
    else:
        own, refused = {"priority": -5, "native": ["--mem", "64M", "+Portal=1"]}, "reservation_id"
        traces = ('"JobPrio": -5', '"RequestMemory": 64', '"Portal": 1', '"NotifyUser": "me@example.org"')
    job = portal.submit(submit_as_hold=True, gpus_per_node=1, email="me@example.org", email_on_terminated=True, **own)
    raw = json.dumps(bed.cluster.raw(job))
    assert [trace for trace in traces if trace not in raw] == [] and portal.info(job)["gpus"] == 1
    with pytest.raises(AdapterError, match=refused):
        portal.submit(**{refused: "5"})


@pytest.mark.full_on_oar
def test_submits_at_once_are_not_mixed(bed, portal):
    portal.environment["COPIED"] = "copied"

    def submit(number):
        return portal.submit(f"echo {number} $COPIED", output_path=f"{number}.out", copy_environment=True)

    with ThreadPoolExecutor() as pool:
        bed.wait(*pool.map(submit, range(3)))
    assert [Path(f"{number}.out").read_text() for number in range(3)] == [f"{n} copied\n" for n in range(3)]


def test_a_link_that_drops_during_a_submit(bed, portal, own_sshd):
    reach(portal, server := own_sshd())
    barrier, go = bed.barrier()
    bed.replace_tool(bed.cluster.submit_tool, f'real "$@"; code=$?; {barrier}; exit $code')
    with ThreadPoolExecutor() as pool:
        job = pool.submit(portal.submit, workdir=bed.folder, submit_as_hold=True)
        try:
            bed.reached()
            server.drop_connections()
        finally:
            go.touch()
    assert bed.cluster.jobs_from(bed.folder) == [job.result()]
    assert (server.folder / "log").read_text().count("Accepted publickey") == 2


def test_an_outage_is_an_error(bed, portal, own_sshd):
    job, array = [portal.submit(submit_as_hold=True, job_array_request=indices) for indices in (None, "1")]
    reach(portal, server := own_sshd())
    (server.folder / "known_hosts").write_text("")
    with pytest.raises(AdapterError, match="Host key verification failed"):
        portal.status(job)
    with pytest.raises(AdapterError, match="verification failed. Nothing was sent"):
        portal.submit()
    portal.configure(strict_host_checking=False)
    assert portal.status(job) == "queued_held"

    bed.replace_tool(bed.cluster.query_tool, "exit 1")
    for verb, target in (("status", job), ("status", array), ("delete", job), ("info_where_owner", USER)):
        with pytest.raises(AdapterError, match=bed.cluster.query_tool):
            getattr(portal, verb)(target)


@pytest.mark.full
@pytest.mark.at("htcondor")
@pytest.mark.parametrize("route", ["gate"])
def test_an_array_of_ten_thousand(bed, portal):
    array = portal.submit(workdir=bed.folder, job_array_request="1-10000", submit_as_hold=True)
    assert len(portal.info(array)["tasks"]) == 10_000 and ids(portal.info_all()) == [array]
    portal.delete(array)
    eventually(lambda: not portal.info_all(), timeout=200)
    assert portal.status(array) == "completed"


@pytest.mark.full
@pytest.mark.at("htcondor")
def test_a_history_of_two_pages(bed, portal):
    array = portal.submit(job_array_request="1-1100", submit_as_hold=True)
    members = ids(portal.info(array)["tasks"])
    portal.delete(array)
    eventually(lambda: not portal.info_all(), timeout=200)
    history = ids(portal.info_historic())
    assert history[:1100] == members[::-1] and len(set(history)) == len(history)


@pytest.mark.full_on_oar
def test_a_script_for_oarsub_has_its_task_and_its_neighbours(bed, portal):
    Path("common.sh").write_text("SETTING=42\n")
    content = '#!/bin/bash\n#OAR --array 3\n. common.sh\necho "$SETTING" >"$(dirname "$0")/task-$OAR_ARRAY_INDEX"\n'
    job = portal.submit(content=content, workdir=str(bed.folder), job_array_request="3")
    assert ended(bed, portal, job) == [0]
    assert [(path.name, path.read_text()) for path in bed.folder.glob("*task-*")] == [("task-3", "42\n")]
