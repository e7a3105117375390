"""The examples of a README."""

import re


def examples(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.S)


def check_output(code, done):
    """The example's comment lines give the end of its output."""
    expected = re.findall(r"(?m)^# (.*)", code)
    assert expected and done.stdout.splitlines()[-len(expected) :] == expected, done.stderr
