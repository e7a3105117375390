"""`job.current_info`, for released programs and for ood_core's get_info.py alike."""

import copy
import json
import pickle
import time
from datetime import timedelta

import pytest
from psij import Job

from psij_ext import Record
from support.scripted.world import job
from support.seams.features import JobInfo

NOON = "2026-07-01T12:00:00+00:00"
INFO = JobInfo("1", "QUEUED", submission_time=NOON, native={})


@pytest.fixture
def in_paris():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_it_is_still_a_record_with_plain_values():
    assert isinstance(INFO, Record) and Record(*INFO) == INFO
    assert type(INFO.submission_time) is type(INFO.to_json()["submission_time"]) is str and INFO.wall_time is None
    for twin in (copy.copy(INFO), copy.deepcopy(INFO), pickle.loads(pickle.dumps(INFO))):
        assert twin == INFO


def test_its_dict_has_what_the_script_needs(in_paris):
    fields = vars(INFO)
    assert fields["submission_time"].strftime("%Y-%m-%d %H:%M:%S") == "2026-07-01 14:00:00"
    assert json.loads(json.dumps(fields)) == {**INFO.to_json(), "wall_time": 0}


def test_a_job_with_no_limit_does_not_claim_ten_minutes(world):
    executor, unlimited = world.executor(), job()
    unlimited.spec.attributes.duration = None
    executor.submit(unlimited)
    (found,) = executor.info()
    expected = found.current_info.duration or 0
    assert expected != 600 and found.spec.attributes.duration == timedelta(seconds=expected)
    executor.submit(again := Job(copy.deepcopy(found.spec)))
    assert executor.info([again])[0].current_info.duration == found.current_info.duration


def test_an_executor_hands_out_plain_strings(world):
    """YAML and others refuse a subclass of str."""
    executor, failed, child = world.executor(), job(), job(after_ok=world.submit()[0])
    executor.submit_many([failed, child])
    world.cluster.run(failed.native_id, exit_code=1)
    executor.info([failed, child])
    ended, waiting = failed.current_info, child.current_info
    words = [ended.current_state, ended.cause, waiting.reason, executor.explain(child), executor.hold(child).outcome]
    assert [type(word) for word in words] == [str] * 5
    assert type(executor.find(state="held")[0].status.message) is str
