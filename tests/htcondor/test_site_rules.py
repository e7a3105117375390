"""A site's rules, its variables and its choice of schedd."""

import os
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException, Job

from support import eventually
from support.htcondor_sites import second_schedd

strict = pytest.mark.at("strict")


@strict
def test_the_node_has_the_last_word_on_its_variables(bed, monkeypatch):
    names = ("KRB5CCNAME", "http_proxy", "HTTP_PROXY", "SITE_SCRATCH", "MINE")
    for name in names:
        monkeypatch.setenv(name, "login")
    script = "echo " + " ".join(f"${{{name}:-unset}}" for name in names)
    inheriting, insisting = bed.start(script), bed.start(script, environment={"KRB5CCNAME": "spec"})
    assert bed.output(inheriting).split() == ["FILE:/node/me.cc", "http://node.example", "unset", "/node", "login"]
    assert bed.output(insisting).split()[0] == "spec"


@strict
def test_a_proxy_at_a_relative_path_and_its_variable(bed, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=me -days 1 -keyout key -out cert && cat cert key >proxy"
    subprocess.run(f"umask 077 && {make}", shell=True, check=True, capture_output=True)
    monkeypatch.setenv("X509_USER_PROXY", "/login/proxy")
    shared = bed.start("echo $X509_USER_PROXY", custom={"x509userproxy": "proxy"})
    apart = bed.start("cat $X509_USER_PROXY", custom={"x509userproxy": "proxy", "file_transfer": "yes"})
    assert bed.output(shared).startswith(f"{bed.cluster.folder}/execute/")
    assert bed.output(apart) == Path("proxy").read_text()


@strict
def test_the_duration_reaches_the_sites_own_limit(bed):
    short_default = {"+SiteDefault": 1}
    long = bed.start("sleep 8", custom=short_default, attributes={"duration": timedelta(hours=8)})
    unlimited = bed.submit("sleep 100", **short_default)
    own = bed.start("true", custom={"+maxruntime": 77, "hold": True})
    assert bed.ends(long) == [("COMPLETED", 0)]
    assert [bed.cluster.raw(long.native_id)[name] for name in ("MaxRuntime", "RequestRuntime")] == [28800] * 2
    assert {key.lower(): value for key, value in bed.cluster.raw(own.native_id).items()}["maxruntime"] == 77

    (record,) = bed.wait(unlimited)
    assert (record["current_state"], record["cause"]) == ("FAILED", "policy")
    assert "SYSTEM_PERIODIC_REMOVE" in record["reason"]
    bed.configure(duration_attributes="none")
    assert "MaxRuntime" not in bed.cluster.raw(bed.start("true", custom={"hold": True}).native_id)


@strict
def test_retries_by_hold_and_release_outlast_the_grace(bed):
    bed.configure(hold_grace=1)
    by_the_site = bed.start("cat late", custom={"transfer_input_files": "late"})
    hopeless = bed.start("true", custom={"transfer_input_files": "never"})
    retry = {"on_exit_hold": "ExitCode != 0", "+PeriodicRelease": "NumHolds < 2 && time() - EnteredCurrentStatus > 8"}
    by_itself, always_failing = (
        bed.start("[ -e again ] || ! touch again", custom=retry),
        bed.start("false", custom=retry),
    )
    eventually(lambda: by_the_site.current_info.current_state == "HELD")
    Path("late").write_text("here now\n")
    assert bed.output(by_the_site) == "here now\n" and bed.ends(by_itself) == [("COMPLETED", 0)]
    for job in (hopeless, always_failing):
        assert (str(bed.finish(job).state), bed.cluster.raw(job.native_id)["NumHolds"]) == ("FAILED", 2)


@strict
def test_a_login_host_with_no_schedd(bed):
    Path("x.sh").write_text("echo ran")
    for mode in ("auto", "spool"):
        custom = {"want_ospool": True, "file_transfer": mode}
        job = bed.start(executable="sh", arguments=["x.sh"], custom=custom, attributes={"account": "physics"})
        assert job.native_id.endswith(bed.cluster.suffix) and bed.output(job) == "ran\n"
        ad = bed.cluster.raw(job.native_id)
        assert (ad["want_ospool"], ad["AcctGroup"], ad["RequestMemory"]) == (True, "physics", 1024)
    assert bed.info(job.native_id.partition("@")[0])["native_id"] == job.native_id


@strict
def test_doctor_finds_a_rule_that_the_settings_break(bed):
    bed.configure(additional_attributes="")
    (failure,) = [row for row in bed.cli("doctor", "--test-job", code=1).json if not row["ok"]]
    assert "accounting_group is required" in failure["detail"] and "additional_attributes" in failure["remedy"]


def test_an_id_outlasts_a_change_of_the_default_schedd(own_pool, folder, monkeypatch):
    bed = own_pool(second_schedd(folder / "second"))
    local, second = eventually(lambda: len(names := sorted(bed.cli("queues").column("name"))) == 2 and names)
    config = bed.cluster.folder / "condor_config.local"
    plain_config = config.read_text()

    def log_in(variable=None, in_file=""):
        for name in ("_CONDOR_SCHEDD_HOST", "_condor_schedd_host"):
            monkeypatch.delenv(name, raising=False)
        if variable:
            monkeypatch.setenv(variable, second)
        config.write_text(f"{plain_config}\nSCHEDD_HOST = {in_file}\n")

    logins = [(), ("_CONDOR_SCHEDD_HOST",), ("_condor_schedd_host",), (None, second), (None, local)]
    ids = []
    for number, login in enumerate(logins):
        log_in(*login)
        ids.append(bed.submit("true", "--token", f"t{number}", hold=True, **{"job-name": f"job{number}"}))
    assert ids == ["1.0", f"1.0@{second}", f"2.0@{second}", f"3.0@{second}", "2.0"]
    for login in logins:
        log_in(*login)
        records = bed.cli("get_info", "--id", ",".join(ids)).json
        assert [(r["native_id"], r["name"]) for r in records] == [(i, f"job{n}") for n, i in enumerate(ids)]
        assert bed.submit("true", "--token", "t0", hold=True, **{"job-name": "job0"}) == "1.0"

    log_in(None, second)
    assert bed.cli("get_info").column("native_id") == ids[1:4]
    assert bed.info("3.0")["native_id"] == ids[3]
    bed.executor().attach(job := Job(), "1.0")
    bed.cli("release", "--id", "1.0")
    assert bed.ends(job) == [("COMPLETED", 0)] and bed.info(ids[1])["current_state"] == "HELD"


def test_one_executor_follows_each_change_of_the_default_schedd(own_pool, folder, monkeypatch):
    bed = own_pool(second_schedd(folder / "second"))
    _, second = eventually(lambda: len(names := sorted(bed.cli("queues").column("name"))) == 2 and names)
    config, executor = bed.cluster.folder / "condor_config.local", bed.executor()
    plain_config = config.read_text()

    def submit():
        executor.submit(job := bed.job("true", custom={"hold": True}))
        return job.native_id

    assert submit() == "1.0"
    assert (
        "condor_config_val"
        not in bed.cli("submit", "--hold", "--", "true", env={**os.environ, "PSIJ_EXT_DEBUG": "1"}).stderr
    )
    config.write_text(f"{plain_config}\nSCHEDD_HOST = {second}\n")
    assert submit() == f"1.0@{second}"
    config.write_text(plain_config)
    assert submit() == "3.0"
    monkeypatch.setenv("_condor_schedd_host", second)
    assert submit() == f"2.0@{second}"
    assert bed.cluster.run("condor_q", "-name", second, "-af", "ClusterId").split() == ["1", "2"]


@pytest.mark.parametrize(
    "site", ["", "SUBMIT_FACTORY_JOBS_BY_DEFAULT = true", "SUBMIT_INSERT_DEFAULT_POLICY_EXPRS = true"]
)
def test_all_jobs_of_a_cluster_have_the_policy_that_only_the_first_is_given(own_pool, site):
    bed = own_pool(site)
    bed.cli("submit", "--array", "1-3", stdin=bed.spec(requirements="false", rerunnable=False))
    names = ("PeriodicRemove", "PeriodicHold", "PeriodicHoldReason", "PeriodicHoldSubCode")
    lines = eventually(lambda: len(found := bed.cluster.run("condor_q", "-af:rt", *names).splitlines()) == 3 and found)
    assert len(set(lines)) == 1 and all("JobStatus" in text for text in lines[0].split("\t"))


def test_a_request_of_one_job_is_not_demanded_of_the_others(bed):
    specs = [{"executable": "true", "attributes": {"duration": 60}}, bed.spec(), bed.spec(**{"+RequestWidgets": 1})]
    *ids, picky = bed.cli("submit", stdin=specs).column("native_id")
    assert [record["current_state"] for record in bed.wait(*ids)] == ["COMPLETED"] * 2
    assert (ids[1].endswith(".1"), bed.info(picky)["current_state"]) == (True, "QUEUED")


def test_commands_as_people_write_them(bed, caplog):
    custom = {
        **{"RequestCpus": 2, "RequestMemory": "2G", "JobBatchName": "mine", "+Requirements": "Memory > 7"},
        **{"job_machine_attrs": ["Arch", "OpSys"], "rank": ["1", "2"], "hold": True},
    }
    ad = bed.cluster.raw(bed.start("true", custom=custom).native_id)
    expected = {
        "RequestCpus": 2,
        "RequestMemory": 2048,
        "JobBatchName": "mine",
        "JobMachineAttrs": "Arch, OpSys",
        "Rank": 2,
    }
    assert {name: ad[name] for name in expected} == expected
    assert "Memory > 7" in ad["Requirements"] and "FileSystemDomain" in ad["Requirements"]
    assert "rank takes one value" in caplog.text

    limited = bed.start("sleep 100", custom={"+PeriodicRemove": "false"}, attributes={"duration": timedelta(seconds=2)})
    bed.finish(limited)
    assert limited.current_info.cause == "time"
    for key, advice in (("requst_disk", "did you mean request_disk"), ("MaxRuntim", r"use \+maxruntim")):
        with pytest.raises(InvalidJobException, match=advice):
            bed.start("true", custom={key: 1})


@pytest.mark.parametrize("mode", ["no", "yes"])
def test_a_checkpointing_job_keeps_all_its_output(bed, mode):
    Path("out").write_text("left from an earlier run\n")
    script = "if [ -e saved ]; then echo second; else echo first; touch saved; exit 85; fi"
    job = bed.start(script, stdout_path="out", custom={"checkpoint_exit_code": 85, "file_transfer": mode})
    assert bed.output(job) == "first\nsecond\n"


def test_doctor_fails_on_settings_that_cannot_work(bed):
    def failures(**settings):
        bed.configure(**settings)
        failed = {row["check"]: row["detail"] for row in bed.cli("doctor", code=1).json if not row["ok"]}
        bed.configure(**dict.fromkeys(settings, ""))
        return failed

    assert "/no/map" in failures(user_group_map="/no/map")["accounting groups"]
    assert "did you mean request_disk" in failures(additional_attributes="requst_disk = 1G")["job settings"]
    assert list(failures(default_universe="docker")) == ["universe", "job settings"]


def test_doctor_says_why_its_job_does_not_run(bed):
    bed.configure(additional_attributes="request_cpus = 999")
    last = bed.cli("doctor", "--test-job", "--timeout", "1", code=1).json[-1]
    assert "no slot has TARGET.Cpus >= RequestCpus" in last["detail"]


def test_a_sites_warning_is_passed_on_once(own_pool):
    bed = own_pool("""
        SUBMIT_REQUIREMENT_NAMES = Hint
        SUBMIT_REQUIREMENT_Hint = false
        SUBMIT_REQUIREMENT_Hint_IS_WARNING = true
        SUBMIT_REQUIREMENT_Hint_REASON = "the pool closes on Friday"
    """)
    said = bed.cli("submit", stdin=[bed.spec(hold=True), bed.spec(after_ok="#0")]).stderr
    assert said.count("the site says: ") == said.count("the pool closes on Friday") == 1
