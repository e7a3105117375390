"""What a portal branches on: an error's code, a bad spec's field and index, and the schemas."""

import json

import pytest

from support import CHECKOUT
from support.cli import run_script, validator
from support.scripted.world import spec
from support.seams.command import job_input
from support.seams.values import Code, errors


def test_the_schema_and_the_docs_list_every_code_and_each_is_used():
    listed = run_script("schema", "error").json["properties"]["error"]["properties"]["code"]
    assert listed["enum"] == [code.value for code in Code]
    source = "".join(path.read_text() for path in (CHECKOUT / "psij_ext").rglob("*.py"))
    page = (CHECKOUT / "docs/command.md").read_text()
    for code in Code:
        assert (
            f"\n{code.value}: " in listed["description"] and f"`{code.value}`" in page and f"Code.{code.name}" in source
        )


def test_only_a_fault_of_our_own_has_the_code_internal():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.Error)]
    assert [kind for kind in kinds if kind.code is Code.INTERNAL] == [errors.Error]


def test_every_schema_is_printed_with_no_scheduler():
    files = sorted((CHECKOUT / "psij_ext/schemas").iterdir())
    assert run_script("schema").json == sorted(path.stem for path in files)
    assert run_script("schema", "record.json").json == json.loads(
        (CHECKOUT / "psij_ext/schemas/record.json").read_text()
    )
    assert run_script("schema", "../about", code=2).error["code"] == "bad_input"


@pytest.mark.parametrize(
    ("bad", "code", "field"),
    [
        ({"executable": "a", "resources": {"memory": "much"}}, "bad_input", "resources.memory"),
        ({"executable": "a", "Colour": 1}, "bad_input", "Colour"),
        ({"executable": "a", "name": "x" * 5000}, "over_limit", "name"),
        ({"name": "a"}, "bad_input", "executable"),
        (spec(hold="perhaps"), "bad_input", "attributes.custom_attributes.hold"),
        (spec(after_ok="999999"), "unknown_id", "attributes.custom_attributes.after_ok"),
        (spec(after_any="abc"), "bad_input", "attributes.custom_attributes.after_any"),
        ({"executable": "a", "attributes": {"account": "a b"}}, "bad_input", "attributes.account"),
        ({"executable": "a", "launcher": "srun"}, "unsupported", "launcher"),
        ({"executable": "a", "directory": "/no/such"}, "no_such_file", "directory"),
        ({"script": "#SBATCH -c 4\n"}, "bad_input", "script"),
    ],
)
@pytest.mark.parametrize("flags", [(), ("--array", "1-3")])
def test_a_bad_spec_is_named_by_its_field_and_index(world, monkeypatch, capsys, bad, code, field, flags):
    for document, index in (([spec(), bad, spec()], 1), (bad, 0)):
        monkeypatch.setattr(job_input, "read_text", lambda *_, document=document: json.dumps(document))
        assert world.command("submit", *flags)
        validator("error").validate(printed := json.loads(capsys.readouterr().out))
        assert [printed["error"].get(key) for key in ("code", "field", "index")] == [code, field, index]
    assert not world.cluster.jobs


def test_a_field_is_spelt_as_it_was_sent_and_a_flag_is_no_field(world, monkeypatch, capsys):
    monkeypatch.setattr(job_input, "read_text", lambda *_: json.dumps(spec(**{f"{world.name}.hold": "perhaps"})))
    assert world.command("submit") and world.command("submit", "--chdir", "/no/such", "--", "true")
    of_spec, of_flag = (json.loads(line)["error"] for line in capsys.readouterr().out.splitlines())
    assert of_spec["field"] == f"attributes.custom_attributes.{world.name}.hold" and not {"field", "index"} & {*of_flag}


@pytest.mark.parametrize("parent", ["#7", "#1"])
def test_a_parent_that_cannot_be_is_named_by_its_child(world, monkeypatch, capsys, parent):
    monkeypatch.setattr(job_input, "read_text", lambda *_: json.dumps([spec(), spec(after_any=parent)]))
    assert world.command("submit") == 2
    error = json.loads(capsys.readouterr().out)["error"]
    assert (error["field"], error["index"]) == ("attributes.custom_attributes.after_any", 1)


@pytest.mark.parametrize("verb", ["wait", "delete", "resubmit", "clean"])
def test_a_cause_alone_is_a_selector(world, capsys, verb):
    assert (world.command(verb), world.command(verb, "--cause", "memory")) == (2, 0)
