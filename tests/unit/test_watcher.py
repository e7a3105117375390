"""The watcher's decisions, and its faults, on the scripted schedulers."""

import random
from unittest.mock import patch

import pytest

from support.scripted.world import World, spec
from support.seams.features import announcement, ask
from support.seams.htcondor import waits
from support.seams.values import Refused, StorageError, Unreachable, Unreadable

ENDS = {
    "completes": lambda world, parent: world.cluster.run(parent),
    "fails": lambda world, parent: world.cluster.run(parent, 3),
    "is deleted": lambda world, parent: world.act("delete", parent),
}


def family(world, kind="after_ok"):
    (parent,) = world.submit()
    (child,) = world.submit(spec(**{kind: parent}))
    world.cluster.watch()
    return parent, child


def opening_tool(world):
    return "oarresume" if world.name == "oar" else "condor_qedit"


def break_tool(world, tool, answer):
    """Gives the function that mends it."""
    working = world.host.programs[tool]
    world.host.programs[tool] = lambda *_: answer
    return lambda: world.host.programs.update({tool: working})


@pytest.mark.parametrize(
    ("kind", "end", "why_never"),
    [
        *[("after_ok", "completes", None), ("after_ok", "fails", "did not complete")],
        *[("after_ok", "is deleted", "ended without starting"), ("after_not_ok", "completes", "completed")],
        *[("after_not_ok", "fails", None), ("after_not_ok", "is deleted", None)],
        *[("after_any", end, None) for end in ENDS],
        *[("after_start", "completes", None), ("after_start", "fails", None)],
        ("after_start", "is deleted", "ended without starting"),
    ],
)
def test_each_condition_with_each_end(world, kind, end, why_never):
    parent, child = family(world, kind)
    assert world.cluster.able_to_start() == [parent]
    ENDS[end](world, parent)
    world.cluster.watch()
    (record,) = world.records(child)
    if why_never:
        assert (record.current_state, record.cause) == ("CANCELED", "dependency")
        assert f"Its dependency {kind} can never be met: job {parent} {why_never}." in record.reason
    else:
        assert (record.current_state, world.cluster.able_to_start()) == ("QUEUED", [child])
    world.cluster.watch(15)
    assert not world.cluster.watcher


def test_one_watcher_serves_every_submit_and_leaves_with_the_last_child(world):
    (_, first), (_, second) = family(world), family(world)
    world.act("delete", first)
    world.cluster.watch(60)
    assert world.cluster.watcher and world.cluster.watchers_started == 1
    world.act("delete", second)
    world.cluster.watch(15)
    assert not world.cluster.watcher and not world.paths("/news/")


def test_a_submit_that_comes_as_the_watcher_leaves_is_served(world):
    """It comes before each of the calls with which the watcher leaves."""
    for number in range(100):
        world = World(world.name)
        parent, _ = family(world)
        world.cluster.run_all()
        world.submit(spec(after_ok=parent))
        world.cluster.watch()
        leaving, late = world.cluster.watcher, []

        def submit_once(words, effect, world=world, parent=parent, leaving=leaving, late=late, number=number):
            if len(leaving.host.calls) == number + 1:
                late += world.submit(spec(after_ok=parent))
            return effect()

        world.clock.sleep(10)
        leaving.host.calls.clear()
        with leaving.host.intercepting(submit_once):
            leaving.process.step()
        if not late:
            assert number > 3 and leaving.process.has_left
            return
        if leaving.process.has_left and world.cluster.watcher is leaving:
            world.cluster.end_watcher()
        world.cluster.run_all()
        assert world.states(*late) == ["COMPLETED"], number
    pytest.fail("it never left")


def test_a_wait_of_a_day_costs_few_queries(world):
    parent, child = family(world)
    world.cluster.start(parent)
    world.cluster.watch(600)
    world.cluster.watcher.host.calls.clear()
    for _ in range(1440):
        world.cluster.watch(0.1)
        world.clock.sleep(59.7)
    assert len(world.cluster.watcher.host.commands(world.cluster.query_tool)) <= 3 * 1440
    world.cluster.end(parent)
    world.cluster.watch()
    assert world.cluster.able_to_start() == [child]


def test_an_empty_answer_changes_nothing(world):
    parent, child = family(world)
    world.cluster.watcher.restart()
    mend = break_tool(world, world.cluster.query_tool, "")
    world.cluster.watch(30)
    mend()
    world.cluster.watch(120)
    assert (world.states(child), world.cluster.able_to_start()) == (["QUEUED"], [parent])
    world.cluster.run_all()
    assert world.states(child) == ["COMPLETED"]


def test_a_parent_that_stays_unknown_ends_its_child(world):
    parent, child = family(world)
    world.cluster.forget(parent)
    world.cluster.watch(160)  # a minute until it asks, and over one in which the parent stays missing
    (record,) = world.records(child)
    assert record.current_state == "CANCELED" and f"no longer knows job {parent}" in record.reason


def test_a_condition_stays_met_when_its_parent_is_forgotten(world):
    (first,), (second,) = world.submit(), world.submit()
    (child,) = world.submit(spec(after_ok=[first, second]))
    world.cluster.run(first)
    world.cluster.watch()
    world.host.remove([world.records(first)[0].batch])
    world.cluster.forget(first)
    world.cluster.watcher.restart()
    world.cluster.watch(120)
    world.cluster.run_all()
    assert world.states(child) == ["COMPLETED"]


def test_a_command_that_fails_is_tried_again(world):
    (good, freed), (bad, doomed) = family(world), family(world)
    menders = [
        break_tool(world, tool, (1, "", "it is broken")) for tool in (opening_tool(world), world.cluster.delete_tool)
    ]
    world.cluster.run(good)
    world.cluster.run(bad, 1)
    world.cluster.watch(100)
    assert (world.states(freed, doomed), world.cluster.able_to_start()) == (["QUEUED"] * 2, [])
    for mend in menders:
        mend()
    world.cluster.watch(70)
    assert (world.states(doomed), world.cluster.able_to_start()) == (["CANCELED"], [freed])


def test_a_child_says_what_its_watcher_cannot_do(world):
    parent, child = family(world)
    world.cluster.run(parent)
    world.cluster.watcher.restart()
    tool = "oarresume" if world.name == "oar" else "condor_history"
    mend = break_tool(world, tool, (1, "", "it is broken"))
    world.cluster.watch(60)
    mend()
    assert "Its watcher is in trouble" in (reason := world.records(child)[0].reason) and "it is broken" in reason
    world.cluster.run_all()
    assert world.states(child) == ["COMPLETED"]


def test_an_outage_between_two_wrong_answers_loses_no_parent(world):
    parent, child = family(world)
    world.cluster.watcher.restart()
    for answer, seconds in (("", 5), ((1, "", "it is down"), 90), ("", 25)):
        mend = break_tool(world, world.cluster.query_tool, answer)
        world.cluster.watch(seconds)
        mend()
    world.cluster.watch(60)
    world.cluster.run_all()
    assert world.states(parent, child) == ["COMPLETED"] * 2


def take_away(world):
    """The work directory. Gives the function that brings it back."""
    away = {path: world.host.files.pop(path) for path in world.host.under(world.scheduler().workdir.root)}
    return lambda: world.host.files.update(away)


def test_children_wait_for_a_work_directory_that_is_missing(world):
    (parent, child), (forgotten,) = family(world), world.submit()
    (other,) = world.submit(spec(after_ok=[parent, forgotten]))
    world.cluster.run(forgotten)
    world.cluster.watch()
    world.cluster.forget(forgotten)
    bring_back = take_away(world)
    if world.name == "htcondor":
        world.cluster.watcher.restart()  # it cannot read which conditions were met
    world.cluster.run(parent)
    world.cluster.watch(300)
    for record in world.records(child, other):
        assert record.current_state == "QUEUED" and "is missing" in record.reason and "psij-ext delete" in record.reason
    assert not world.cluster.able_to_start()
    bring_back()
    world.cluster.run_all()
    assert world.states(child, other) == ["COMPLETED"] * 2


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_watcher_that_restarts_while_one_folder_is_missing_keeps_its_children(world, comes_back):
    parent, child = family(world)
    away = restart_without_folder(world, child)
    world.cluster.run(parent)
    world.cluster.watch(200)
    assert not world.cluster.able_to_start()
    if comes_back:
        world.host.files.update(away)
        world.cluster.watch(30)
        assert world.cluster.able_to_start() == [child]  # with no call of ours
    else:
        world.clock.sleep(86400)
        world.cluster.watch(60)
        assert "was deleted" in world.records(child)[0].reason and not world.cluster.watcher


@pytest.mark.parametrize("is_missing", [True, False])
@pytest.mark.parametrize("names_its_throttle", [True, False])
def test_on_oar_a_batch_that_was_never_read_keeps_its_places_in_a_throttle(is_missing, names_its_throttle):
    world = World("oar")
    running, sharer = world.submit(spec(), spec(property="core>0"), max_running=1)
    world.cluster.watch()
    world.cluster.start(running)
    folder = world.records(running)[0].batch
    assert folder != world.records(sharer)[0].batch
    first, other = world.submit(spec(), spec(), max_running=1)
    world.cluster.watch()
    if not names_its_throttle:  # as the second release left it
        world.host.files[announcement(world.scheduler().workdir, folder)] = b""
    away = {path: world.host.files.pop(path) for path in world.host.under(folder) if is_missing}
    world.cluster.watcher.restart()

    def deny(words, effect):
        if not is_missing and words[0] == "read" and f"{folder}/waits.json" in words:
            raise Unreadable(folder, "Permission denied")
        return effect()

    with world.cluster.watcher.host.intercepting(deny):
        world.cluster.run(first)
        world.cluster.watch(60)
        assert world.cluster.able_to_start() == ([other] if names_its_throttle else [])
        if names_its_throttle:
            world.cluster.watcher.host.calls.clear()
            world.cluster.watch(120)
            assert len(world.cluster.watcher.host.commands("oarstat")) < 20
    world.host.files.update(away)
    world.cluster.end(running)
    world.cluster.run_all()
    assert world.states(running, sharer) == ["COMPLETED"] * 2


def restart_without_folder(world, native_id):
    """Gives the files that it took away."""
    away = {path: world.host.files.pop(path) for path in world.host.under(world.records(native_id)[0].batch)}
    world.cluster.watcher.restart()
    world.cluster.watch(60)
    return away


def test_on_oar_a_job_that_was_never_read_keeps_a_place_and_the_others_say_so():
    world = World("oar")
    slow, quick = world.submit(spec(), spec())
    unread, other = world.submit(spec(after_ok=slow), spec(after_ok=quick, property="core>0"), max_running=1)
    world.cluster.watch()
    world.cluster.start(slow)
    restart_without_folder(world, unread)
    world.cluster.run(quick)
    world.cluster.watch(60)
    assert not world.cluster.able_to_start() and "is missing, and its jobs keep" in world.records(other)[0].reason
    world.act("delete", unread)
    world.cluster.watch(60)
    assert world.cluster.able_to_start() == [other]


def test_on_oar_a_held_job_that_is_released_as_its_folder_comes_back_passes_no_throttle():
    world = World("oar")
    (parent,) = world.submit()
    _, held = world.submit(spec(after_ok=parent), spec(property="core>0"), max_running=1)
    world.cluster.watch()
    world.act("hold", held)
    away = restart_without_folder(world, held)
    world.cluster.run(parent)
    world.cluster.watch(60)
    world.host.files.update(away)
    assert world.act("release", held) == ["done"]
    world.cluster.watch(60)
    assert world.cluster.able_to_start() == [held]


def test_on_oar_the_watcher_stays_for_an_unread_job_that_was_resumed_by_hand():
    world = World("oar")
    (parent,) = world.submit()
    (child,) = world.submit(spec(after_ok=parent), max_running=1)
    world.cluster.watch()
    world.host.programs["oarresume"]([child], None)
    world.cluster.start(child)  # its wrapper waits at the gate
    world.host.files.update(restart_without_folder(world, child))
    world.cluster.run(parent)
    world.cluster.watch(100)
    assert world.host.files[f"{world.records(child)[0].batch}/gates"].endswith(b"0 open\n")


def test_on_oar_no_hold_or_release_is_claimed_while_the_work_directory_is_missing():
    world = World("oar")
    _, child = family(world)
    world.act("hold", child)
    bring_back = take_away(world)
    assert world.act("release", child) == world.act("hold", child) == ["failed"]
    bring_back()
    assert world.states(child) == ["HELD"]


def test_the_watcher_leaves_with_the_last_child_though_the_work_directory_is_missing(world):
    _, child = family(world)
    take_away(world)
    world.cluster.watch(30)
    world.act("delete", child)
    world.cluster.watch(90)
    assert not world.cluster.watcher


def test_children_end_when_the_work_directory_stays_away_for_a_day(world):
    _, child = family(world)
    take_away(world)
    for seconds in (86000, 400):
        world.cluster.watch(15)
        assert world.states(child) == ["QUEUED"]
        world.clock.sleep(seconds)
    world.cluster.watch(60)
    (record,) = world.records(child)
    assert (record.current_state, record.cause, world.cluster.watcher) == ("CANCELED", "dependency", None)
    assert "Its work directory was deleted while it waited." in record.reason


def test_a_child_whose_folder_is_deleted_as_its_parent_ends_says_so(world):
    (parent,) = world.submit()
    doomed, other = (world.submit(spec(after_ok=parent))[0] for _ in range(2))
    world.cluster.watch()
    world.host.remove([world.records(doomed)[0].batch])
    world.cluster.run(parent)
    world.cluster.watch()
    assert world.cluster.able_to_start() == [other]
    world.cluster.watch(60)
    assert "is missing" in world.records(doomed)[0].reason and "trouble" not in (world.records(other)[0].reason or "")


def test_on_oar_the_watcher_of_a_deleted_work_directory_does_not_stay_for_anothers_jobs():
    world = World("oar")
    family(world)
    root, oarstat = world.scheduler().workdir.root, world.host.programs["oarstat"]
    world.host.programs["oarstat"] = lambda *call: oarstat(*call).replace(root, f"/other{root}")
    take_away(world)
    with pytest.raises(StorageError):
        world.cluster.watcher.restart()
    world.cluster.watch(60)
    assert not world.cluster.watcher


def test_on_oar_a_child_that_is_let_run_amid_a_query_is_never_held():
    world = World("oar")
    parent, child = family(world)

    def stall(words, effect):
        answer = effect()
        if words[0] == "oarstat" and world.cluster.able_to_start() == [parent]:
            world.cluster.run(parent)
            world.cluster.watch(30)
        return answer

    with world.host.intercepting(stall):
        assert world.states(child) == ["QUEUED"]
    assert world.cluster.able_to_start() == [child]


def test_on_oar_a_child_that_the_second_query_leaves_out_is_not_taken_for_held():
    world = World("oar")
    parent, child = family(world)

    def stall(words, effect):
        answer = effect()
        if words[0] == "oarstat" and world.cluster.able_to_start() == [parent]:
            world.cluster.run(parent)
            world.cluster.watch(30)
            world.host.programs["oarstat"] = lambda *_: "{}"
        return answer

    with world.host.intercepting(stall):
        (record,) = ask(world.scheduler().jobs, [child]).records
    assert record.current_state == "UNKNOWN" and "left it out" in record.reason


def test_on_oar_a_damaged_batch_holds_up_no_other():
    world = World("oar")
    (parent,) = world.submit()
    damaged, other = (world.submit(spec(after_ok=parent))[0] for _ in range(2))
    world.host.remove([f"{world.records(damaged)[0].batch}/gates"])
    world.cluster.run(parent)
    world.cluster.watch(60)
    assert world.cluster.able_to_start() == [other] and "cannot write" in world.records(damaged)[0].reason


def test_on_oar_a_child_whose_deletion_is_pending_is_not_let_run():
    world = World("oar")
    parent, child = family(world)
    world.cluster.jobs[child].own["events"].append({"type": "FRAG_JOB_REQUEST", "description": "User alice"})
    world.cluster.run_all()
    assert world.states(parent, child) == ["COMPLETED", "CANCELED"] and not world.cluster.watcher


def test_a_hold_that_comes_just_as_a_child_is_freed_stays(world):
    parent, child = family(world)
    world.cluster.run(parent)
    while not world.cluster.able_to_start():
        world.cluster.watch(0.1)
    assert world.act("hold", child) == ["done"]
    world.cluster.watch(60)
    assert world.states(child) == ["HELD"]
    world.act("release", child)
    assert world.cluster.able_to_start() == [child]


@pytest.mark.parametrize(("tool", "exit_code"), [("condor_qedit", 0), ("condor_rm", 1)])
def test_on_htcondor_an_action_that_keeps_failing_is_reported(tool, exit_code):
    world = World("htcondor")
    parent, child = family(world)
    working = world.host.programs[tool]
    world.host.programs[tool] = lambda words, _: (
        working(words, _) if "PsijTrouble" in words else (1, "", "it is denied")
    )
    world.cluster.run(parent, exit_code)
    world.cluster.watch(60)
    (record,) = world.records(child)
    assert record.current_state == "QUEUED" and f"{tool} exited with 1: it is denied" in record.reason


def submit_and_die(world, parent):
    """Gives the function that lets the submitter's child reach the schedd."""
    late = []

    def die_while_sending(words, effect):
        if words[0] == "condor_submit":
            late.append(effect)
            raise SystemExit
        return effect()

    with world.host.intercepting(die_while_sending), pytest.raises(SystemExit):
        world.submit(spec(after_ok=parent), token="key")
    return late[0]


def test_the_watcher_stays_for_a_dead_submitter_though_another_came_and_went():
    world = World("htcondor")
    parent, _ = family(world)
    world.cluster.run(parent)
    arrive = submit_and_die(world, parent)
    world.submit(spec(after_ok=parent))
    world.cluster.watch(30)
    arrive()
    world.cluster.watch(150)
    assert len(world.cluster.able_to_start()) == 3 and not world.cluster.watcher


def test_a_watcher_that_replaces_another_stays_for_its_dead_submitter():
    world = World("htcondor")
    parent, _ = family(world)
    world.cluster.run(parent)
    arrive = submit_and_die(world, parent)
    (first,) = world.cluster.watchers()
    world.host.programs["condor_submit"](["-terse", f"{first.folder}/watcher.sub"], None)
    assert first.state == "removed"
    world.cluster.watch(30)
    arrive()
    world.cluster.watch(150)
    assert len(world.cluster.able_to_start()) == 2 and not world.cluster.watcher


def test_an_array_after_an_array_shares_one_list_of_parents():
    world = World("htcondor")
    cluster = world.submit(*[spec()] * 50)[0].partition(".")[0]
    with patch.object(waits, "encode", wraps=waits.encode) as encode:
        world.submit(*[spec(after_ok=cluster)] * 50)
    assert encode.call_count == 1


def test_nothing_goes_in_where_no_watcher_can_run(world):
    (parent,) = world.submit()
    world.cluster.has_python = False
    with pytest.raises(Refused, match="need a watcher .* no Python 3.9"):
        world.submit(spec(after_ok=parent))
    assert len(world.cluster.users_jobs()) == len(world.paths("manifest.json")) == 1


def test_the_watcher_job_takes_what_the_site_accepts():
    world = World("htcondor")
    (parent,) = world.submit()

    def rule(jobs):
        commands = jobs[0].own["commands"]
        if commands["universe"] == "scheduler" or int(commands["+MaxRuntime"]) > 10**6:
            return "SUBMIT_REQUIREMENT says no"

    world.cluster.refusal = rule
    own = {"accounting_group": "physics", "+Project": '"p"', "+RequestTape": "1", "request_cpus": "8"}
    world.submit({**spec(), "attributes": {"duration": 60, "custom_attributes": {"after_ok": parent, **own}}})
    (commands,) = [job.own["commands"] for job in world.cluster.watchers()]
    assert (commands["universe"], commands["+MaxRuntime"]) == ("local", "604800")
    assert [key for key in own if key in commands] == ["accounting_group", "+Project"]


def test_a_reader_starts_an_oar_watcher_that_has_died():
    world = World("oar")
    parent, child = family(world)
    world.cluster.end_watcher()
    world.cluster.has_python = False
    assert "no Python" in world.records(child)[0].reason
    world.cluster.has_python = True
    assert world.records(child)[0].reason == "It waits for its dependencies."
    world.cluster.run_all()
    assert world.states(parent, child) == ["COMPLETED"] * 2


def test_any_host_takes_over_a_silent_oar_watcher():
    world = World("oar")
    parent, child = family(world)
    first, world.host.identity = world.cluster.watcher, world.host.identity._replace(hostname="other")
    assert world.records(child)[0].reason == "It waits for its dependencies." and world.cluster.watcher is first
    world.host.written_at[world.paths("at-work")[0]] = world.clock.now - 45
    assert world.records(child)[0].reason == "It waits for its dependencies." and world.cluster.watcher is not first
    first.process.step()
    assert first.process.has_left  # as one that was only frozen does
    world.cluster.run_all()
    assert world.states(parent, child) == ["COMPLETED"] * 2


def test_a_disk_whose_clock_is_behind_does_not_get_an_oar_watcher_replaced():
    world = World("oar")
    _, child = family(world)
    world.host.seconds_fast = 400
    assert world.records(child)[0].reason == "It waits for its dependencies." and world.cluster.watchers_started == 1


def test_a_child_says_that_the_work_directory_is_read_only(world):
    parent, child = family(world)
    world.host.written_at.update(dict.fromkeys(world.paths("at-work"), world.clock.now))

    def refuse(words, effect):
        if words[0] in ("write", "remove"):
            raise StorageError(f"cannot write {words[1]}: Read-only file system")
        return effect()

    world.cluster.run(parent)
    with world.host.intercepting(refuse), world.cluster.watcher.host.intercepting(refuse):
        world.cluster.watch(55)
        assert "Read-only file system" in world.records(child)[0].reason and not world.cluster.able_to_start()
    world.host.written_at.clear()
    world.cluster.run_all()
    assert world.states(child) == ["COMPLETED"]


@pytest.mark.parametrize(
    ("answer", "is_warned"),
    [
        ('b true\nas 0\nas 1 "root"\n', True),
        ("b false\nas 0\nas 0\n", False),
        ('b true\nas 0\nas 1 "alice"\n', False),
        ("", False),
    ],
)
def test_doctor_warns_where_a_logout_kills_the_oar_watcher(caplog, answer, is_warned):
    world = World("oar")
    world.host.programs["sh"] = world.host.programs["bash"] = lambda *_: answer
    (check,) = [check for check in world.scheduler().site().own_checks() if check.name == "logouts"]
    assert ("KillUserProcesses" in check.run(), "systemd-run" in caplog.text) == (is_warned, is_warned)


def test_a_held_member_gives_up_its_place_and_queues_again(world):
    first, second, third = world.submit(*[spec()] * 3, max_running=1)
    world.cluster.watch()
    assert world.cluster.able_to_start() == [first]
    assert world.records(second)[0].reason == "It waits for its turn: at most 1 run at once."
    assert world.act("hold", first, second) == ["done"] * 2
    world.cluster.watch(5)
    assert world.act("release", first) == ["done"]
    world.cluster.watch(5)
    assert (world.cluster.able_to_start(), world.states(first, second)) == ([third], ["QUEUED", "HELD"])
    world.cluster.run_all()
    assert world.states(first, second, third) == ["COMPLETED", "HELD", "COMPLETED"]


def test_a_member_whose_gate_was_closed_unseen_is_not_stranded(world):
    first, second = world.submit(*[spec()] * 2, max_running=1)
    world.cluster.watch()
    gates = world.cluster.watcher.process._gates
    close = gates.close

    def close_and_lose_the_answer(children):
        close(children)
        raise Unreachable("the answer was lost")

    with patch.object(gates, "close", close_and_lose_the_answer):
        world.act("hold", first)
        world.cluster.watch(1)
        world.act("release", first)
        world.cluster.watch(1)
    world.cluster.run_all()
    assert world.states(first, second) == ["COMPLETED"] * 2


def test_on_oar_a_throttle_holds_while_one_of_its_batches_cannot_be_read():
    world = World("oar")
    first, second = world.submit(spec(), spec(project="other"), max_running=1)
    world.cluster.watch()
    plan = f"{world.records(first)[0].batch}/waits.json"

    def deny(words, effect):
        if words[0] == "read" and plan in words:
            raise Unreadable(plan, "the disk does not answer")
        return effect()

    world.cluster.watcher.restart()
    with world.cluster.watcher.host.intercepting(deny):
        world.cluster.watch(20)
    assert world.cluster.able_to_start() == [first]
    world.cluster.run_all()
    assert world.states(first, second) == ["COMPLETED"] * 2


@pytest.mark.parametrize("seed", range(12))
def test_a_throttled_graph_under_random_events(world, seed):
    chance, cluster, limit = random.Random(seed), world.cluster, 1 + seed % 3
    parents = [chance.sample(range(n), min(n, chance.choice([0, 0, 1, 2]))) for n in range(12)]
    ids = world.submit(*[spec(after_any=[f"#{n}" for n in own]) for own in parents], max_running=limit)

    def running():
        return [native_id for native_id in ids if cluster.jobs[native_id].state == "running"]

    def outage():
        cluster.is_down = True
        cluster.watch(chance.uniform(1, 20))
        cluster.is_down = False

    events = [
        *[lambda: [cluster.start(native_id) for native_id in cluster.able_to_start()[:1]]] * 3,
        *[lambda: [cluster.end(native_id, chance.choice([0, 1])) for native_id in running()[:1]]] * 2,
        *[lambda verb=verb: world.act(verb, *chance.sample(ids, 3)) for verb in ("hold", "release")],
        lambda: cluster.watcher and cluster.watcher.restart(),
        outage,
    ]
    for _ in range(80):
        chance.choice(events)()
        cluster.watch(chance.choice([0, 0.1, 2]))
        free = cluster.able_to_start() + running()
        assert len(free) <= limit
        assert all(cluster.jobs[ids[n]].is_over for native_id in free for n in parents[ids.index(native_id)])
    world.act("release", *ids)
    for native_id in running():
        cluster.end(native_id)
    cluster.watch(60)
    cluster.run_all()
    assert len(cluster.runs) == len(set(cluster.runs)) == len(ids)


def test_a_work_directory_that_cannot_be_read_is_not_taken_as_deleted(world):
    _, child = family(world)

    def sizes(paths, *, strict=True):
        if strict and paths:
            raise Unreadable(paths[0], "Key has expired")
        return [-1] * len(paths)

    with patch.object(world.cluster.watcher.host, "sizes", sizes):
        world.cluster.watch(40)
        world.clock.sleep(90_000)
        world.cluster.watch(40)
    assert world.states(child) == ["QUEUED"] and "Key has expired" in world.records(child)[0].reason


def test_a_reader_says_that_it_sent_a_watcher_job_again():
    world = World("htcondor")
    _, child = family(world)
    world.cluster.end_watcher()
    assert "has been sent again" in world.records(child)[0].reason
    assert world.records(child)[0].reason == "It waits for its dependencies."
    world.cluster.run_all()
    assert world.states(child) == ["COMPLETED"]


def test_a_submit_inside_an_oar_job_says_that_its_watcher_can_book_no_relay(caplog):
    world = World("oar")
    (parent,) = world.submit()
    world.host.variables.update(OAR_JOB_ID=parent, OAR_NODEFILE="/nodes")
    working = world.host.programs["oarsub"]
    world.host.programs["oarsub"] = lambda words, _: (1, "", "No.") if "watcher" in words[0] else working(words, _)
    world.submit(spec(after_ok=parent))
    assert f"it will end with job {parent}, and could book no job" in caplog.text
