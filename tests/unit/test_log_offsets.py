"""`logs` from a byte offset, on a scripted host."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted.world import World
from support.seams.features import job_output, read_logs


class Output:
    def __init__(self, world):
        self.world = world
        (self.record,) = world.submit_records()
        self.record = self.record._replace(current_state="ACTIVE")
        self.on_node = None

    def output_on_node(self, *_):
        return self.on_node

    def is_now(self, content):
        self.world.host.files[self.record.stdout_path] = content

    def reply(self, offset, lines=100):
        session = self.world.session()
        session.scheduler.jobs = self
        return read_logs(session, self.record, lines, {} if offset is None else {"stdout": offset})

    def read(self, offset, lines=100):
        reply = self.reply(offset, lines)
        return reply["stdout"], reply["stdout_offset"]


@pytest.fixture
def output(world):
    return Output(world)


@given(st.one_of(st.text(max_size=12).map(str.encode), st.binary(max_size=12)), st.sets(st.integers(0, 48)))
def test_the_pieces_add_up_to_the_whole_wherever_the_writes_stop(content, stops):
    output, text, offset = Output(World("oar")), "", None
    for stop in (*sorted(stops), None):
        output.is_now(content[:stop])
        if stop is None:
            output.record = output.record._replace(current_state="COMPLETED")
        piece, offset = output.read(offset)
        text += piece
    assert (text, offset) == (content.decode(errors="replace"), len(content))
    assert output.read(offset) == ("", offset)


def test_a_tail_says_where_to_go_on(output):
    assert output.read(None) == (None, 0) and output.read(7) == (None, 7)
    output.is_now(b"one\ntwo\n\xe2\x82")
    assert output.read(None, lines=2) == ("two\n", 8) and output.read(None, lines=0) == ("", 8)


def test_an_offset_inside_a_character_goes_back_to_its_start(output):
    output.is_now("a€b".encode())
    assert [output.read(offset)[0] for offset in range(6)] == ["a€b", "€b", "€b", "€b", "b", ""]


def test_a_long_file_comes_in_pieces_of_whole_characters(output, monkeypatch):
    monkeypatch.setattr(job_output, "MAX_TAIL_BYTES", 8)
    output.record = output.record._replace(current_state="COMPLETED")
    output.is_now("€€€€".encode())
    assert [output.read(0), output.read(6)] == [("€€", 6), ("€€", 12)]


def test_an_emptied_file_is_given_from_its_beginning(output):
    output.is_now(b"new")
    assert output.read(10) == ("new", 3) and output.reply(10)["emptied"] == ["stdout"]
    assert "emptied" not in output.reply(3)


def test_offsets_hold_from_the_node_to_the_file_that_comes_back(output):
    output.is_now(b"")
    output.on_node = b"one\ntwo\n"
    assert output.read(4) == ("two\n", 8)
    output.on_node = b"x\n" * 2**19
    assert output.read(8) == ("", 8) and "large" in output.reply(8)["note"] and output.read(None, 1) == ("x\n", None)
    output.on_node = None
    output.is_now(b"one\ntwo\nthree\n")
    assert output.read(8) == ("three\n", 14)


@pytest.mark.parametrize("state", ["QUEUED", "ACTIVE", "CANCELED"])
def test_the_file_of_an_earlier_job_gives_no_offset(output, state):
    output.record = output.record._replace(current_state=state)
    output.is_now(b"yesterday\n")
    output.world.host.seconds_fast = 86400
    assert output.read(0) == ("", 0) and output.read(None) == ("yesterday\n", 0)


def test_following_goes_on_from_an_offset(world, capsys):
    (record,) = world.submit_records()
    world.cluster.run(record.native_id, exit_code=0)
    world.host.files[record.stdout_path] = "one\n€\n".encode()
    assert world.command("logs", record.native_id, "-f", "--stdout-offset", "5") == 0
    (line,) = map(json.loads, capsys.readouterr().out.splitlines())
    assert (line["stdout"], line["stdout_offset"], line["stderr_offset"]) == ("€\n", 8, 0)
    assert world.command("logs", record.native_id, "--stdout-offset", "-1") == 2


def test_a_job_that_ended_while_its_output_waited_has_its_file_read(output):
    native = {**output.record.native, "psij_output_waits": True}
    output.is_now(b"fetched\n")
    output.record = output.record._replace(native=native)
    assert output.read(0) == ("", 0)
    output.record = output.record._replace(current_state="FAILED")
    assert output.read(0) == ("fetched\n", 8)
