"""What only OAR offers."""

import time
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException

from support import eventually

HELD = {"hold": True}


@pytest.mark.parametrize(
    ("resources", "wanted"),
    [
        ({"node_count": 2, "processes_per_node": 2, "cpu_cores_per_process": 3}, "/network_address=2/core=6,"),
        ({"exclusive_node_use": True}, "/network_address=1,"),
        ({"gpu_cores_per_process": 2}, "/network_address=1/gpu=2,"),
        (
            {"process_count": 2, "gpu_cores_per_process": 1, "cpu_cores_per_process": 3},
            "/network_address=1/gpu=2/core=3,",
        ),
        ({"exclusive_node_use": True, "gpu_cores_per_process": 2}, "/network_address=1,"),
    ],
)
def test_resources(bed, resources, wanted):
    job = bed.start(
        "true", custom=HELD, resources=resources, attributes={"duration": timedelta(days=3, minutes=7, seconds=9)}
    )
    assert f"{wanted}walltime=72:7:9" in bed.cluster.raw(job.native_id)["wanted_resources"]
    assert bed.info(job.native_id)["duration"] == 259629


def test_an_image_factory_job(bed):
    custom = {"checkpoint": 1, "signal": 15, "property": "gpu=3", "type": ["timesharing=user,*", "idempotent"], **HELD}
    job = bed.start("true", name="4825", attributes={"account": "null", "queue_name": "default"}, custom=custom)
    raw = bed.cluster.raw(job.native_id)
    assert (raw["name"], raw["project"], sorted(raw["types"])) == ("4825", "null", ["idempotent", "timesharing=user,*"])
    assert "gpu=3" in raw["properties"] and "--checkpoint=1 --signal=15" in raw["initial_request"]
    native = bed.info(job.native_id)["native"]
    shown = ("array_id", "array_index", "wanted_resources", "assigned_resources", "types", "dependencies", "properties")
    assert all(native[key] == raw[key] for key in (*shown, "message", "events")) and "scheduled_start" in native
    assert "null" in bed.cli("accounts").column("name") and "default" in bed.cli("queues").column("name")
    bed.configure(accounts="a, b", queues="q")
    assert (bed.cli("accounts").column("name"), bed.cli("queues").column("name")) == (["a", "b"], ["q"])


def test_memory_and_the_sites_property_names(bed, caplog):
    fields = {"resources": {"memory": 3 * 2**30 + 1}, "custom": {"property": "gpu=1 OR gpu=2", **HELD}}
    assert "AND (mem>=4)" in bed.cluster.raw(bed.start("true", **fields).native_id)["properties"]
    assert bed.output(bed.start("sort -u $OAR_NODEFILE", resources={"memory": 65 * 2**30})) == "127.0.0.3\n"
    assert not caplog.messages
    # A column that the test bed has, with values large enough.
    bed.configure(memory_property="available_upto", core_property="resource_id")
    raw = bed.cluster.raw(bed.start("true", **fields).native_id)
    assert "(gpu=1 OR gpu=2) AND (available_upto>=3073)" in raw["properties"]
    assert "/resource_id=1" in raw["wanted_resources"]


def test_mail_and_moldable_requests(bed):
    mail = {"email": "me@example.org", "email_on": ["start", "end"], "rerunnable": True, **HELD}
    raw = bed.cluster.raw(bed.start("true", custom=mail).native_id)
    assert "--notify=[RUNNING,END,ERROR]mail:me@example.org" in raw["initial_request"] and raw["types"] == [
        "idempotent"
    ]
    job = bed.start("wc -l <$OAR_NODEFILE", custom={"resource": ["/core=3,walltime=9:0:0", "/core=2"]})
    assert bed.output(job) in ("2\n", "3\n")
    wanted = bed.cluster.raw(job.native_id)["wanted_resources"]
    assert "/core=3,walltime=9:0:0" in wanted and "/core=2,walltime=0:10:0" in wanted


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"custom": {"priority": 1}}, "priority"),
        ({"custom": {"dir": "/it's"}}, "dir"),
        ({"custom": {"d": "/it's"}}, "attribute d "),
        ({"custom": {"email_on": "end"}}, "email"),
        ({"custom": {"resource": "/core=2"}, "resources": {"node_count": 2}}, "resource"),
        ({"attributes": {"reservation_id": "1 OR 1"}}, "reservation_id"),
        ({"attributes": {"queue_name": "nowhere"}}, "queue"),
        ({"resources": {"node_count": 3}}, "not enough resources"),
        ({"resources": {"exclusive_node_use": True, "gpu_cores_per_process": 3}}, "gpu_cores_per_process"),
    ],
)
def test_refusals_name_the_field(bed, fields, named):
    with pytest.raises(InvalidJobException, match=named):
        bed.start("true", **fields)
    assert bed.cluster.unfinished_from(bed.folder) == []


@pytest.mark.parametrize("shape", [{}, {"launcher": "multiple", "resources": {"node_count": 2}}])
def test_a_checkpoint_signal_reaches_the_program(bed, shape):
    script = "trap 'echo saved; exit 0' ALRM; echo >>ready; while :; do sleep .2; done"
    job = bed.start(script, custom={"signal": 14}, **shape)
    count = 2 if shape else 1
    eventually(lambda: Path("ready").exists() and len(Path("ready").read_text()) == count)
    bed.until(job.native_id, "ACTIVE")
    bed.cluster.run("oardel", "-c", job.native_id)
    assert bed.output(job) == "saved\n" * count


def test_container_and_inner_jobs(bed):
    container = bed.start(bed.barrier()[0], custom={"type": "container"}, resources={"process_count": 2})
    bed.reached()
    inner = bed.start("true", attributes={"reservation_id": container.native_id, "duration": timedelta(minutes=1)})
    bed.output(inner)
    cores = [set(bed.cluster.raw(job.native_id)["assigned_resources"]) for job in (inner, container)]
    assert cores[0] < cores[1]


def test_an_advance_reservation(bed):
    start = int(time.time()) + 20
    job = bed.start("date +%s", custom={"reservation": time.strftime("%F %T", time.localtime(start))})
    record = bed.info(job.native_id)
    assert (record["current_state"], record["dispatch_time"], record["native"]["reservation"]) == (
        "QUEUED",
        None,
        "Scheduled",
    )
    assert int(bed.output(job)) >= start - 2  # OAR launches what is due by the time that it plans for


@pytest.mark.whole_cluster
def test_each_node_gets_its_processes_and_gpus(bed, mpi_program):
    two = {"node_count": 2, "processes_per_node": 2}
    assert sorted(bed.output(bed.start(resources=two, **mpi_program)).split()) == [f"{n}/4/6" for n in range(4)]
    # SSH_CONNECTION names the address that a process was started on.
    script = 'set -- $SSH_CONNECTION; echo "$3 $PSIJ_GPUS $CUDA_VISIBLE_DEVICES"'
    gpus = {**two, "gpu_cores_per_process": 1}
    lines = bed.output(bed.start(script, launcher="multiple", resources=gpus)).splitlines()
    assert sorted(line.split(" ", 1)[1] for line in lines) == ["1,2 0,1"] * 2 + ["3,4 0,1"] * 2
    assert lines.count("127.0.0.3 3,4 0,1") == 2
    under_mpi = bed.start("echo $PSIJ_GPUS", launcher="mpirun", resources=gpus, environment=mpi_program["environment"])
    assert sorted(bed.output(under_mpi).split()) == ["1,2", "1,2", "3,4", "3,4"]


@pytest.mark.parametrize("remote", [False, True], ids=["local", "ssh"])
def test_a_job_is_kept_when_nobody_reads_its_id(bed, sshd, remote):
    # The reader leaves just before the id, as when the caller or its connection dies. oarsub would delete the job.
    bed.replace_tool("oarsub", 'real "$@" | grep -q "Modify resource"')
    bed.configure(ssh_command=" ".join(sshd.ssh))
    job = bed.job("true")
    bed.executor(url=sshd.url if remote else None).submit(job)
    assert bed.ends(job) == [("COMPLETED", 0)]
    assert bed.cluster.jobs_from(bed.folder) == [job.native_id]


def test_an_array_of_jobs_with_two_sizes_to_choose_from(bed):
    spec = bed.spec(resource=["/core=1,walltime=0:5:0", "/core=2,walltime=0:4:0"], hold=True)
    ids = bed.cli("submit", "--array", "1-2", stdin=spec).column("native_id")
    assert bed.cluster.jobs_from(bed.folder) == ids and len(ids) == 2


def test_what_an_admission_rule_says_is_passed_on_once(bed):
    assert "the site says" not in bed.cli("submit", stdin=bed.spec(hold=True)).stderr
    bed.cluster.fault("add-cap")
    specs = [bed.spec(hold=True, project="capped"), bed.spec(after_ok="#0", project="capped")]
    assert bed.cli("submit", stdin=specs).stderr.count("the site says: [ADMISSION RULE] Set walltime to 600") == 1


@pytest.mark.whole_cluster
def test_a_job_that_oarsub_left_half_written_is_never_let_run(bed):
    spec = bed.spec("echo ran >>$TEST_FOLDER/runs")
    bed.replace_tool("oarsub", 'real --hold "$@" >$here/said; touch $here/down; kill -9 $$')
    bed.replace_tool("oarstat", '[ ! -e $here/down ] && real "$@"')
    bed.cli("submit", "--token", "key", stdin=spec, code=4)
    half_written = Path("said").read_text().split("OAR_JOB_ID=")[1].strip()
    bed.cluster.fault("unfinish-last-job")
    bed.replace_tool("oarsub", 'real "$@"')
    Path("down").unlink()
    assert "has not stored all of it" in bed.cli("release", half_written, code=1).stdout
    (record,) = bed.cli("submit", "--token", "key", "--wait", stdin=spec).json
    assert record["native_id"] != half_written and Path("runs").read_text() == "ran\n"
    assert bed.until(half_written, "CANCELED")["dispatch_time"] is None
    assert bed.cluster.first_submissions_from(bed.folder) == [record["native_id"]]


def lose_database_at(bed, table):
    if bed.cluster.is_oar_3:
        pytest.skip("OAR 3's oarsub fails aloud")
    bed.cluster.fault(f"lose-database-at-{table}")


@pytest.mark.whole_cluster
@pytest.mark.parametrize(
    ("table", "count", "has_parent"),
    [("job_resource_groups", 2, True), ("job_resource_descriptions", 2, False), ("job_state_logs", 1, True)],
)
def test_an_oarsub_that_loses_its_database_and_prints_ids_has_submitted_nothing(bed, table, count, has_parent):
    parents = bed.cli("submit", stdin=bed.spec()).column("native_id") if has_parent else []
    after = {"after_any": parents[0]} if parents else {}
    specs = [bed.spec("echo ran >>$TEST_FOLDER/runs", project="lost", **after)] * count
    lose_database_at(bed, table)
    assert "nothing was submitted" in bed.cli("submit", "--token", "key", stdin=specs, code=3).stderr
    ids = bed.cli("submit", "--token", "key", "--wait", stdin=specs).column("native_id")
    assert Path("runs").read_text() == "ran\n" * count
    assert bed.cluster.first_submissions_from(bed.folder) == [*parents, *ids]
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))


@pytest.mark.whole_cluster
def test_a_single_job_whose_oarsub_lost_its_database_is_held_and_can_only_be_sent_again(bed):
    lose_database_at(bed, "job_resource_groups")
    spec = bed.spec("echo ran >>$TEST_FOLDER/runs", project="lost")
    (native_id,) = bed.cli("submit", stdin=spec).column("native_id")
    bed.until(native_id, "HELD")
    assert "has not stored all of it" in bed.cli("release", native_id, code=1).stdout
    bed.cli("delete", native_id)
    bed.until(native_id, "CANCELED")
    (again,) = bed.cli("resubmit", native_id).column("native_id")
    bed.until(again, "COMPLETED")
    assert Path("runs").read_text() == "ran\n"
