"""Reading specs, arrays and id lists."""

import json
import time
import tracemalloc
from datetime import timedelta

import pytest
from psij import JobAttributes, JobSpec, ResourceSpecV1
from psij.serialize import JSONSerializer

from support.cli import run_script, validator
from support.seams.inputs import decode, spec
from support.seams.oar import OARSettings
from support.seams.values import BadInput, Unsupported, hms


def read(**fields):
    return spec.read_spec({"executable": "x", **fields}, OARSettings())


def test_what_psijs_serializer_writes():
    attributes = JobAttributes(timedelta(hours=25), custom_attributes={"oar.type": "a", "slurm.x": 1})
    written = JSONSerializer().dumps(JobSpec("x", resources=ResourceSpecV1(process_count=4), attributes=attributes))
    validator("spec").validate(json.loads(written))
    request = spec.read_spec(spec.parse_json(written), OARSettings())
    assert (request.duration, request.processes_per_node, request.native) == (90000, 4, {"type": ("a",)})


@pytest.mark.parametrize(
    ("given", "shown"),
    [(5400, "1:30:00"), ("72:07:09", "72:07:09"), (0.4, "0:00:01"), ("90", "0:01:30"), (timedelta(days=3), "72:00:00")],
)
def test_durations(given, shown):
    assert hms(read(attributes={"duration": given}).duration) == shown


@pytest.mark.parametrize(
    ("resources", "shape"),
    [
        ({"process_count": 6}, (1, 6)),
        ({"node_count": 3}, (3, 1)),
        ({"process_count": 6, "node_count": 3}, (3, 2)),
        ({"process_count": 6, "processes_per_node": 3}, (2, 3)),
    ],
)
def test_process_counts(resources, shape):
    request = read(resources=resources)
    assert (request.node_count, request.processes_per_node) == shape


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"argumnets": []}, "did you mean 'arguments'"),
        ({"duration": 1}, "did you mean 'attributes.duration'"),
        ({"arguments": "a b"}, "arguments must be a list"),
        ({"arguments": ["a\0"]}, "arguments holds a NUL"),
        ({"arguments": ["\ud800"]}, "arguments holds a character"),
        ({"arguments": ["x" * 2**17]}, "arguments is longer"),
        ({"environment": {"A B": ""}}, "'A B' is not a valid"),
        ({"environment": {"UID": "1"}}, "UID belongs to the shell"),
        ({"environment": {"A": None}}, r"environment\[A\]"),
        ({"script": "x"}, "not both"),
        ({"shell": "x"}, "shell only goes with script"),
        ({"resources": {"process_count": 5, "node_count": 2}}, "process_count must be"),
        ({"resources": {"process_count": 1, "node_count": 2}}, "process_count must be"),
        ({"resources": {"memory": True}}, "resources.memory"),
        *(({"attributes": {"duration": bad}}, "duration") for bad in (0, -1, "1:30", "nan", 1e99, [])),
        ({"attributes": {"custom_attributes": {"after_ok": 12.10}}}, "ids as text"),
        ({"attributes": {"custom_attributes": {"start_time": "soon"}}}, "ISO 8601"),
        ({"attributes": {"custom_attributes": {"email_on": "stat"}}}, "did you mean 'start'"),
        ({"stage_out": ["x"]}, "stage_out"),
    ],
)
def test_bad_specs_name_the_field(fields, message):
    with pytest.raises((BadInput, Unsupported), match=message):
        read(**fields)


@pytest.mark.parametrize("text", ["2030-01-31T11:00:00Z", "2030-01-31T12:00:00.5+0100", "2030-01-31 12:00+01:00"])
def test_start_times(text):
    assert read(attributes={"custom_attributes": {"start_time": text}}).start_time == 1896087600


def test_arrays():
    assert [request.array_index for request in spec.expand_array([read()], "1-9:2, 20")] == [1, 3, 5, 7, 9, 20]
    for bad in ("", "3-1", "1-5:0", "a", "1,1", "-1", "1,"):
        with pytest.raises(BadInput, match="array"):
            spec.expand_array([read()], bad)


def test_limits_are_refused_quickly_and_cheaply():
    tracemalloc.start()
    with pytest.raises(BadInput, match="limit of 100000"):
        spec.expand_array([read()], "1-9999999999")
    assert tracemalloc.get_traced_memory()[1] < 2**20
    tracemalloc.stop()
    for stdin in (b"[" * 100_000, b"[" * 17 + b"]" * 17, b" " * (2**26 + 1), b"[" + b"{}," * 100_000 + b"{}]"):
        started = time.monotonic()
        assert "limit" in run_script("submit", "--executor", "oar", stdin=stdin, code=2).error["message"]
        assert time.monotonic() - started < 20
    too_many = run_script("delete", "--executor", "oar", "--ids-from", "-", stdin=b"1\n" * 200_001, code=2)
    assert "limit of 200000" in too_many.error["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_specs_as_people_save_them(encoding):
    saved = '\r\n {\r\n"Executable": "x",\r\n\r\n"NAME ": "é"}  \r\n'.encode(encoding)
    assert spec.read_spec(spec.parse_json(decode(saved, "it")), OARSettings()) == read(name="é")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "no job spec"),
        (b'{"name": "\xe9"}', "save it as UTF-8"),
        (b'{"a": 1,}', "line 1"),
        (b'{"a":1,"a":2}', "twice"),
    ],
)
def test_unreadable_specs_name_the_cause(saved, cause):
    assert cause in run_script("submit", "--executor", "oar", stdin=saved, code=2).error["message"]
