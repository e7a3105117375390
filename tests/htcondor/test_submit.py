"""What only HTCondor offers."""

import getpass
import os
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException, Job

from support import eventually, write_program
from support.htcondor_sites import second_schedd
from support.seams.values import version_numbers

HELD = {"hold": True}


def test_requests_reach_the_job_ad(bed):
    custom = {"request_disk": "2M", "+Colour": '"red"', "MY.Size": 3, "requirements": ["Cpus > 0", "Memory > 1"]}
    custom.update(HELD, priority=-4, email="me@example.org", rank="Memory", nice_user=False)
    attributes = {"duration": timedelta(days=3, minutes=7, seconds=9), "account": "group_a.sub"}
    full = bed.start("true", custom=custom, attributes=attributes, resources={"memory": 3 * 2**30 + 1})
    plain = bed.start(
        "true", custom=HELD, attributes={"duration": timedelta(milliseconds=400)}, resources={"process_count": 3}
    )
    ad = bed.cluster.raw(full.native_id)
    expected = {"RequestDisk": 2048, "Colour": "red", "Size": 3, "JobPrio": -4, "NotifyUser": "me@example.org"}
    expected.update(JobNotification=2, AllowedJobDuration=259629, RequestMemory=3073, AcctGroup="group_a.sub")
    assert {name: ad[name] for name in expected} == expected
    assert "Cpus > 0" in ad["Requirements"] and "Memory > 1" in ad["Requirements"]
    assert [bed.cluster.raw(plain.native_id)[name] for name in ("AllowedJobDuration", "RequestMemory")] == [1, 3072]
    assert "AllowedJobDuration" not in bed.cluster.raw(bed.submit(hold=True))


def test_native_values_may_differ_within_a_cluster(bed):
    customs = [{"+Text": '"a, b $(Process)"', "priority": 3}, {"requirements": "Memory > 5"}, {"+Text": "1 + 1"}]
    bed.executor().submit_many(jobs := [bed.job("true", custom={**custom, **HELD}) for custom in customs])
    ads = [bed.cluster.raw(job.native_id) for job in jobs]
    assert [(ad["ProcId"], ad.get("Text"), ad["JobPrio"], "Memory > 5" in ad["Requirements"]) for ad in ads] == [
        (0, "a, b 0", 3, False),
        (1, None, 0, True),
        (2, "/Expr(1 + 1)/", 0, False),
    ]
    cluster = jobs[0].native_id.partition(".")[0]
    with pytest.raises(InvalidJobException, match="3 jobs"):
        bed.executor().attach(Job(), cluster)
    bed.cli("delete", "--id", jobs[1].native_id)
    bed.wait(jobs[1].native_id)
    assert bed.cli("delete", "--id", cluster).column("outcome") == ["done", "finished", "done"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"attributes": {"reservation_id": "r"}}, "reservation_id"),
        ({"attributes": {"queue_name": "-x"}}, "queue_name"),
        ({"launcher": "mpirun", "resources": {"node_count": 2}}, "mpirun"),
        ({"custom": {"file_transfer": "yes"}, "resources": {"node_count": 2}}, "node_count"),
        ({"custom": {"file_transfer": "yes"}, "stdout_path": "a;b=c"}, "stdout_path"),
        ({"custom": {"file_transfer": "yes"}, "directory": "/tmp/$(x)"}, "directory"),
        ({"custom": {"file_transfer": "spool", "hold": True}}, "hold"),
        ({"custom": {"file_transfer": "spool"}, "stderr_path": "a b"}, "stderr_path"),
        ({"custom": {"universe": "docker"}}, "docker_image"),
        ({"custom": {"rank": "1\nqueue 3"}}, "rank"),
        ({"custom": {"queue": "3"}}, "queue"),
        ({"custom": {"executable": "x"}}, "executable"),
        ({"custom": {"request_memry": "1"}}, "request_memry"),
        ({"custom": {"request_cpus": "3"}, "resources": {"process_count": 2}}, "request_cpus"),
        ({"custom": {"requirements": "(("}}, "condor_submit"),
    ],
)
def test_refusals_name_the_field(bed, fields, named):
    with pytest.raises(InvalidJobException, match=named):
        bed.start("true", **fields)
    assert bed.cluster.jobs_from(bed.folder) == []


def test_mail(own_pool, folder):
    mailer = write_program(folder / "mailer", f"#!/bin/sh\ngrep -oE 'has started|exited normally' >>{folder}/mail")
    bed = own_pool(f"MAIL = {mailer}\nSENDMAIL = {mailer}")
    recent = version_numbers(bed.cluster.run("condor_version"))[:2] >= [24, 10]
    for events, mail in (("end", ["exited"]), ("start", ["has"]), ("start,end", ["has", "exited"])):
        Path("mail").write_text("")
        job = bed.job("sleep 1", custom={"email": "me@example.org", "email_on": events})
        if "start" in events and not recent:
            with pytest.raises(InvalidJobException, match="email_on.*24.10"):
                bed.executor().submit(job)
            continue
        bed.executor().submit(job)
        bed.output(job)
        eventually(lambda: not bed.cluster.unfinished_from(folder))
        assert Path("mail").read_text().split()[::2] == mail


def test_images(bed):
    docker = bed.cluster.raw(bed.submit(hold=True, docker_image="debian:12"))
    container = bed.cluster.raw(bed.submit(hold=True, container_image="docker://debian:12"))
    bed.configure(default_universe="docker", default_docker_image="site/image")
    default, vanilla = (
        bed.cluster.raw(bed.submit(hold=True)),
        bed.cluster.raw(bed.submit(hold=True, universe="vanilla")),
    )
    assert (docker["WantDocker"], docker["DockerImage"], default["DockerImage"]) == (True, "debian:12", "site/image")
    assert container["WantContainer"] and "debian:12" in container["ContainerImage"] and "WantDocker" not in vanilla
    for ad in (docker, container):
        assert (ad["Cmd"], ad["TransferExecutable"], ad["ShouldTransferFiles"]) == ("/bin/bash", False, "YES")
        assert ad["Arguments"] == "psij-ext-job-0.sh 0" and "/psij-ext-job-0.sh," in ad["TransferInput"]


@pytest.mark.parametrize("mode", ["yes", "spool"])
def test_no_shared_disk(bed, mode):
    bed.configure(file_transfer=mode)
    Path("in").mkdir()
    Path("in/data").write_text("data\n")
    Path("in/stdin").write_text("pear\n")
    Path("in/pre").write_text("export FROM_PRE=pre")
    # The job takes the originals away before it reads anything, so what it reads can only be copies.
    program = f'#!/bin/sh\nrm -r {bed.folder}/in; cat - data; echo $FROM_PRE; echo "$0" >&2; echo made >result; exit 4'
    write_program(bed.folder / "in/program", program)
    custom = {"transfer_input_files": "in/data", "+FileSystemDomain": '"elsewhere"'}
    streams = {"stdin_path": "in/stdin", "stdout_path": "out", "stderr_path": bed.folder / "err"}
    job = bed.start(executable="in/program", pre_launch="in/pre", custom=custom, **streams)
    assert bed.ends(job) == [("FAILED", 4)]
    assert (Path("out").read_text(), Path("result").read_text()) == ("pear\ndata\npre\n", "made\n")
    assert Path("err").read_text().startswith(f"{bed.cluster.folder}/execute/")
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    assert bed.info(job.native_id)["exit_code"] == 4


@pytest.mark.parametrize("mode", ["yes", "spool"])
def test_batches_and_dependencies_with_no_shared_disk(bed, mode):
    bed.configure(file_transfer=mode)
    Path("stdin").write_text("in\n")
    joined = {"stdout_path": "both", "stderr_path": "both", "stdin_path": "stdin", "launcher": "multiple"}
    specs = [
        bed.spec("echo out; echo err >&2"),
        {"script": "cat; echo err >&2", "resources": {"process_count": 2}, **joined},
    ]
    ids = bed.cli("submit", stdin=specs).column("native_id")
    child = bed.submit(after_ok=ids)
    assert [(r["current_state"], r["reason"]) for r in bed.wait(*ids, child)] == [("COMPLETED", None)] * 3
    assert [bed.logs(ids[0])[stream] for stream in ("stdout", "stderr")] == ["out\n", "err\n"]
    assert sorted(Path("both").read_text().split()) == ["err", "err", "in", "in"]
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))


def test_a_strict_site(own_pool, monkeypatch):
    Path("groups").write_text(
        f"# groups\n* somebody other\n* /^{getpass.getuser()}$/ physics,chemistry\n* /.*/ guests\n"
    )
    bed = own_pool(f"""
        SUBMIT_ALLOW_GETENV = false
        MAX_JOBS_PER_SUBMISSION = 4
        SUBMIT_REQUIREMENT_NAMES = Modest
        SUBMIT_REQUIREMENT_Modest = RequestCpus < 5
        SUBMIT_REQUIREMENT_Modest_REASON = "Ask for fewer cores"
        CLASSAD_USER_MAPFILE_AssignAccountingGroup = {os.getcwd()}/groups
        HISTORY =
        SLOT_TYPE_1 = cpus=4, gpus=1
        SLOT_TYPE_1_PARTITIONABLE = false
        NUM_SLOTS_TYPE_1 = 4
    """)
    monkeypatch.setenv("EXPORTED", "seen")
    script, go = bed.barrier()
    job = bed.start(f"echo $EXPORTED; {script}")
    static = {**bed.cluster.totals, "active_nodes": 1, "active_processors": 4, "active_gpus": 1}
    eventually(lambda: bed.cli("cluster_info").json == static)
    go.touch()
    assert bed.output(job) == "seen\n"
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    assert bed.cli("get_info", "--id", f"{job.native_id},{bed.cluster.unknown_id}").column("exit_code") == [0]

    ids = bed.cli("submit", "--array", "1-10", stdin=bed.spec(hold=True)).column("native_id")
    assert bed.cli("get_info", "--id", ",".join(ids)).column("array_index") == list(range(1, 11))
    with pytest.raises(InvalidJobException, match="Ask for fewer cores") as raised:
        bed.start("true", resources={"process_count": 5})
    assert not raised.value.transient
    assert [(row["name"], row["default"]) for row in bed.executor().accounts()] == [
        ("physics", True),
        ("chemistry", False),
    ]


def test_several_schedds_in_a_named_pool(own_pool, folder):
    bed = own_pool(second_schedd(folder / "second"))
    bed.configure(pool=(bed.cluster.folder / "log/.collector_address").read_text().split()[0])
    (second,) = eventually(lambda: [name for name in bed.cli("queues").column("name") if name.startswith("second@")])
    here = bed.submit("exit 1", hold=True)
    there = bed.start("exit 2", attributes={"queue_name": second}, custom=HELD)
    assert (here, there.native_id) == ("1.0", f"1.0@{second}")
    child = bed.submit(after_not_ok=there.native_id)
    bed.cli("release", "--id", there.native_id)
    assert bed.ends(there) == [("FAILED", 2)] and bed.wait(child)[0]["current_state"] == "COMPLETED"
    assert (bed.info(here)["current_state"], bed.info(there.native_id)["exit_code"]) == ("HELD", 2)

    bed.configure(schedd=second)
    assert bed.submit(hold=True) == f"2.0@{second}"
    assert bed.executor().list() == [f"2.0@{second}"]
    assert bed.cli("delete", "--id", "1.0,2.0").column("outcome") == ["finished", "done"]
    assert bed.cluster.unfinished_from(bed.folder)[0] == here
