"""What psij-ext decides from the answers of a pool."""

import pytest
from psij import SubmitException

from support.scripted.world import World, job, spec
from support.seams.command import gate
from support.seams.htcondor import ads, replies, states
from support.seams.values import Record, Refused, Uncertain, Unreachable


@pytest.fixture
def pool(folder):
    world = World("htcondor")
    world.host.files["/home/alice/.profile"] = b""  # the jobs' directory exists
    return world


def commands(pool, *specs):
    (native_id,) = pool.submit(*specs)
    return pool.cluster.jobs[native_id.partition("@")[0]].own["commands"]


@pytest.mark.parametrize(
    ("slots_share", "custom", "expected"),
    [
        ([True], {}, "NO"),
        ([True, False], {}, "NO"),
        ([False], {}, "YES"),
        ([], {}, "IF_NEEDED"),
        ([False], {"file_transfer": "no"}, "NO"),
        ([True], {"file_transfer": "yes"}, "YES"),
        ([False], {"should_transfer_files": "NO"}, "NO"),
        ([False], {"universe": "local"}, "NO"),
        ([False], {"requirements": "TARGET.FileSystemDomain =!= undefined"}, "NO"),
        ([False], {"requirements": 'TARGET.FileSystemDomain != "bad"'}, "YES"),
        ([True], {"TransferInputFiles": "a"}, "YES"),
        ([True], {"+singularityimage": '"/image"'}, "YES"),
        ([True], {"+SingularityImage": '"/image"', "file_transfer": "no"}, "NO"),
    ],
)
def test_whether_files_are_transferred(pool, slots_share, custom, expected):
    pool.cluster.slots_share = slots_share
    assert commands(pool, spec(**custom))["should_transfer_files"] == expected


def test_the_answer_is_kept_for_ten_minutes_and_no_answer_for_one(pool):
    def transfer_after(seconds, slots_share):
        pool.clock.sleep(seconds)
        pool.cluster.slots_share = slots_share
        return commands(pool)["should_transfer_files"]

    assert [transfer_after(*step) for step in [(0, []), (50, [True]), (20, [True]), (590, [False]), (20, [False])]] == [
        *("IF_NEEDED", "IF_NEEDED", "NO", "NO", "YES")
    ]


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"disk  ": 3}', b'{"disk  ": ["x", 1]}'])
def test_damaged_answers_are_asked_for_again(pool, content):
    pool.submit()
    (path,) = pool.paths("pool.json")
    pool.host.files[path], pool.cluster.slots_share = content, [False]
    assert commands(pool)["should_transfer_files"] == "YES"


def test_a_silent_collector_stops_no_submit(pool):
    pool.host.programs["condor_status"] = lambda *_: (1, "", "Failed to connect")
    assert commands(pool)["should_transfer_files"] == "IF_NEEDED"


def test_a_directory_that_is_yet_to_be_made_can_only_be_shared(pool):
    pool.cluster.slots_share = []
    assert commands(pool, {**spec(hold=True), "directory": "/later"})["should_transfer_files"] == "NO"


def test_a_mixed_pool_is_asked_about_each_size_but_not_each_job(pool):
    pool.cluster.slots_share = [True, False]
    answer = pool.host.programs["condor_status"]
    too_large = "RequestMemory = 65536; RequestDisk = 1536;"
    pool.host.programs["condor_status"] = lambda words, _: "" if too_large in " ".join(words) else answer(words, _)
    large = spec(request_memory="65536M", request_disk="1.5M", **{"+Sample": 0})
    ids = pool.submit(*(spec(**{"+Sample": n}) for n in range(50)), large)
    assert [pool.cluster.jobs[i].own["commands"]["should_transfer_files"] for i in ids] == ["NO"] * 50 + ["YES"]
    assert len(pool.host.commands("condor_status")) == 2 + 20 + 1


def inputs(commands):
    """Without psij-ext's own."""
    return [path for path in commands["transfer_input_files"].split(", ") if "/batches/" not in path]


def test_an_absolute_path_is_changed_only_where_the_node_cannot_have_it(pool, caplog):
    pool.cluster.slots_share = [False]
    pool.host.files.update(dict.fromkeys(("/home/alice/x.py", "/home/alice/res/out"), b""))
    assert commands(pool, spec("/home/alice/x.py", transfer_output_files="o"))["transfer_input_files"].endswith(
        ", x.py"
    )
    assert "x.py" not in commands(pool, spec("/home/alice/x.py", file_transfer="yes"))["transfer_input_files"]
    assert commands(pool, spec("res/out", transfer_input_files="res")) and not caplog.text
    assert "res/out" in inputs(commands(pool, spec("--out=/home/alice/res/out"))) and not caplog.text


def test_a_sweep_asks_for_its_files_once(pool):
    pool.cluster.slots_share = [False]
    pool.host.files.update({"/home/alice/x.py": b"", "/home/alice/in/7": b""})
    ids = pool.submit(*(spec("x.py", f"in/{n}") for n in range(20)))
    sent = [inputs(pool.cluster.jobs[native_id].own["commands"]) for native_id in ids]
    assert sent == [["x.py", "in/7"] if n == 7 else ["x.py"] for n in range(20)]
    assert (len(pool.host.commands("plain_files")), len(pool.host.commands("condor_submit"))) == (1, 1)


def test_named_files_leave_the_users_own_list_as_it_is(pool, caplog):
    pool.host.files.update(dict.fromkeys(("/home/alice/x.py", "/home/alice/a", "/home/alice/in/b"), b""))
    job = commands(pool, spec("/home/alice/x.py", "a", "in/b", transfer_input_files=["a", "in/b"]))
    assert inputs(job) == ["a", "in/b"] and "preserve_relative_paths" not in job
    assert "'in/b'" in caplog.text and "preserve_relative_paths" in caplog.text


def test_an_uncertain_submit_is_looked_for_on_the_schedd_that_it_went_to(pool):
    def lose_the_answer(words, effect):
        answer = effect() if words[0] != "condor_q" else (1, "", "Failed to connect")
        return (1, "", "ERROR: timed out") if words[0] == "condor_submit" else answer

    pool.cluster.configure(SCHEDD_HOST="first")
    with pool.host.intercepting(lose_the_answer), pytest.raises(Uncertain):
        pool.submit(token="t")
    pool.cluster.configure(SCHEDD_HOST="second")
    assert pool.submit(token="t") == ["1.0@first"] and len(pool.cluster.jobs) == 1


def test_the_first_releases_ids_on_a_login_host_stay_as_they_are(pool):
    (native_id,) = pool.submit()
    del pool.host.files[pool.paths("clusters/local")[0]]
    pool.cluster.configure(SCHEDD_HOST="far")
    session = pool.session()
    assert [session.scheduler.jobs.check_id(text) for text in (native_id, "7.0")] == [native_id, "7.0@far"]


@pytest.mark.parametrize(
    ("settings", "text", "changed_file"),
    [
        ({}, "", "/etc/condor/condor_config"),
        ({}, "", "/home/alice/.condor/user_config"),
        ({"LOCAL_CONFIG_DIR": "/etc/a, /etc/b"}, "", "/etc/b/99-new"),
        ({"LOCAL_CONFIG_FILE": "/etc/not-there-yet"}, "", "/etc/not-there-yet"),
        ({"LOCAL_CONFIG_FILE": "/bin/choose |"}, "", None),
        ({}, "include ifexist : /etc/other", None),
        ({}, " @Include command : choose", None),
        ({}, "SCHEDD_HOST = $ENV(CHOICE)", None),
    ],
)
def test_a_job_goes_where_the_configuration_says_now(pool, settings, text, changed_file):
    pool.cluster.configure(**settings)
    pool.host.grow(pool.cluster.configuration_file, f"\n{text}\n")
    executor = pool.executor()
    executor.submit(first := job())
    pool.cluster.configuration["SCHEDD_HOST"] = "far"
    if changed_file:
        pool.host.grow(changed_file, "SCHEDD_HOST = far\n")
    assert pool.submit() == ["2.0@far"]
    executor.submit(third := job())
    assert (first.native_id, third.native_id) == ("1.0", "3.0@far")


def test_a_job_is_not_kept_here_when_the_configuration_comes_to_name_an_address(pool):
    executor = pool.executor()
    executor.submit(job())
    pool.cluster.configure(SCHEDD_HOST="<10.0.0.1:9618>")
    with pytest.raises(SubmitException, match="was the address <10"):
        executor.submit(job())
    assert len(pool.cluster.jobs) == 1


def test_ids_that_were_given_under_an_address_are_not_made_local(pool):
    pool.cluster.configure(SCHEDD_HOST="<10.0.0.1:9618>")
    executor = pool.executor()
    executor.submit(job())
    pool.cluster.configure(SCHEDD_HOST="")
    with pytest.raises(SubmitException, match="was the address <10"):
        executor.submit(job())


def test_a_local_id_stays_so_although_its_process_began_with_another_schedd(pool):
    def choose(name):
        pool.host.variables["_CONDOR_SCHEDD_HOST"] = name
        pool.cluster.configure(SCHEDD_HOST=name)

    choose("far")
    executor = pool.executor()
    executor.submit(job())
    choose("")
    executor.submit(local := job())
    choose("far")
    executor.submit(last := job())
    assert (local.native_id, executor.job(local.native_id).native_id) == ("2.0", "2.0")
    assert last.native_id == "3.0@far"


def test_behind_a_sites_script_the_configuration_is_read_at_each_submit(pool):
    pool.host.files["/usr/bin/condor_submit"] = b"#!/bin/sh\n"
    pool.submit()
    pool.cluster.configuration["SCHEDD_HOST"] = "far"
    assert pool.submit() == ["2.0@far"]


def test_a_known_local_id_costs_no_other_program(pool):
    (native_id,) = pool.submit()
    pool.host.calls.clear()
    assert pool.command("get_info", "--id", native_id) == 0 and not pool.host.commands("condor_config_val")


def test_a_configuration_that_cannot_be_read_is_no_local_schedd(pool):
    pool.host.programs["condor_config_val"] = lambda *_: (1, "", "Cannot read the configuration")
    with pytest.raises(Unreachable):
        pool.submit()
    assert not pool.cluster.jobs


@pytest.mark.parametrize(("code", "word"), [(9, "Blocked"), (10, "Preparing")])
def test_newer_states_are_waiting(code, word):
    record = ads.record("1.0", None, {"ClusterId": 1, "ProcId": 0, "JobStatus": code}, now=0)
    assert (record.current_state, record.native_state) == ("QUEUED", word) and word.lower() in record.reason


@pytest.mark.parametrize(
    ("text", "state"),
    [
        (None, "CANCELED"),
        ("via condor_rm (by user alice)", "CANCELED"),
        ("too long (by user condor)", "CANCELED"),
        ("The system macro SYSTEM_PERIODIC_REMOVE expression 'Old' evaluated to TRUE", "FAILED"),
        ("Job removed by the site for being held over 24 hours", "FAILED"),
        ("removed because <OtherJobRemoveRequirements = ClusterId == 3 && PsijReady =?= false> fired", "CANCELED"),
    ],
)
@pytest.mark.parametrize("hold", [None, (1, "via condor_hold")])
def test_only_a_command_or_a_dependency_cancels(text, hold, state):
    assert states.removed(text, hold, None, None).current_state == state


def test_a_value_of_several_lines():
    dump = '# Parameters:\nA = 1 == 2\nB_x @=end\n   C == 78 &&\n   regexp("a  b$", D)\n@end\nE = \n'
    assert replies.configuration(dump) == {"A": "1 == 2", "B_X": 'C == 78 && regexp("a  b$", D)', "E": ""}


def test_a_key_that_may_not_submit_runs_no_test_job():
    assert gate.admit("psij-ext doctor --test-job", ["doctor", "submit"]).test_job
    with pytest.raises(Refused, match="test-job"):
        gate.admit("psij-ext doctor --test-job", ["doctor"])


def test_the_login_name_is_someone_else_where_the_schedd_maps_the_user():
    world = World("htcondor")
    world.host.programs["condor_ping"] = lambda *_: "Remote Mapping:              mapped@site\n"
    owns = world.session().workdir.owns
    assert [owns(Record("1.0", "QUEUED", owner=name)) for name in ("mapped", world.host.identity.user)] == [True, False]
