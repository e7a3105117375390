"""Each kind of input at 60 MB is read or refused, under a cap of 1 GiB."""

import resource
import subprocess
from pathlib import Path

import pytest

from support.cli import command_line

SIZE = 60_000_000
TABLE, FILE = ("submit", "--each", "input", "--", "sim", "{a}"), ("submit", "input")
#: The start of the file, what is repeated, its end, the command, and a part of the refusal.
INPUTS = {
    "rows": ("a,b\n", "10,20\n", "", TABLE, "4000000 lines"),
    "longer rows": ("a,b\n", "10, " + "2" * 50 + "\n", "", TABLE, "100000 rows"),
    "cells": ("a,b\n", "10,", "", TABLE, "4000000 cells"),
    "quotes": ("a,b\n1, ", '"', "", TABLE, "4000000 quoted cells"),
    "spaces": ("a,b\n1, 2", " ", "3\n", TABLE, "line 2: field larger"),
    "specs": ("[", "{},", "{}]", FILE, "4000000 values"),
    "arguments": ('{"executable": "a", "arguments": [', '"ab",', '""]}', FILE, "4000000 values"),
    "commas in a text": ('{"script": "', '\\",', '"}', FILE, "longer than the limit"),
    "header lines": ("#!/bin/sh\n", "#OAR -l nodes=1,walltime=1\n", "", FILE, "longer than the limit"),
    "parameters": ("", "a b c d e f g h i j\n", "", ("submit", "job.sh"), "limit of 8 MiB"),
    "comments": ("[oar]\n", "# a comment of some length\n", "", ("ls", "--config", "input"), "limit of 1 MiB"),
    "ids": ("", "12 ", "", ("delete", "--ids-from", "input"), "200000 ids"),
    "ids in JSON": ("[", "[],", "[]]", ("delete", "--ids-from", "input"), "4000000 values"),
}


def refusal(verb, *words):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    done = subprocess.run(command_line(verb, "--executor", "oar", *words), capture_output=True, preexec_fn=cap)
    assert done.returncode == 2, done.stderr[:1000]
    return done.stderr.decode()


@pytest.mark.parametrize("kind", INPUTS)
def test_a_huge_input_is_refused_by_its_limit(folder, kind):
    start, repeated, end, command, message = INPUTS[kind]
    Path("input").write_text(start + repeated * (SIZE // len(repeated)) + end)
    Path("job.sh").write_text("#OAR --array-param-file input\n")
    try:
        assert message in refusal(*command)
    finally:
        Path("input").unlink()


def test_a_script_of_header_lines_is_refused(folder):
    Path("input").write_text("#OAR -t a\n" * 800_000)
    assert "1000 header lines" in refusal(*FILE)


def test_too_many_different_requests_are_refused(folder):
    Path("input").write_text("a\n" + "x\n" * 20_001)
    assert "20000 different requests" in refusal("submit", "--mem", "{row}M", *TABLE[1:])
