"""Which variables are secrets, and where they may not show."""

import os
from pathlib import Path

import pytest

from support.scripted.world import World, spec
from support.seams.inputs import is_secret
from support.seams.values import Refused

RANDOM = "q7Zx91LmPa0vR3tKw8Ye"


@pytest.mark.parametrize(
    "variable",
    [
        *("AWS_SECRET_ACCESS_KEY=/abc", "AWS_ACCESS_KEY_ID=abc", "AWS_SESSION_TOKEN=abc", "GITHUB_TOKEN_PROD=abc"),
        *("OPENAI_API_KEY=abc", "wandb_apikey=abc", "AZURE_STORAGE_KEY=abc", f"STRIPE_KEY={RANDOM}", "NPMTOKEN=abc"),
        *("PGPASSWORD=abc", "MYSQL_PWD=hunter", "DB_PASS=hunter", "SECRET_KEY_BASE=abc", "BEARER_TOKEN=abc"),
        *("DATABASE_URL=postgres://me:abc@db/x", "https_proxy=http://me:abc@proxy", "SLACK_WEBHOOK_URL=https://x/y"),
        *("X=-----BEGIN OPENSSH PRIVATE KEY-----", f"X=ghp_{RANDOM}", f"X=sk-ant-{RANDOM}", f"X=eyJ{RANDOM}.e30.x"),
        *("X=AKIA0123456789ABCDEF", "JAVA_OPTS=-Ddb.password=abc", f"HEADER=Authorization: Bearer {RANDOM}"),
        *(f"API_TOKENS={RANDOM}", f"BW_SESSION={RANDOM}", f"OP_SESSION_me={RANDOM}", f"OPENAIKEY={RANDOM}"),
        *(f"SENTRY_DSN=https://{RANDOM}@host/1", f"GIT_TOKEN_USER={RANDOM}", f"DB_PASS=/{RANDOM}", "DB_PASS=493817"),
        *("CDS_KEY=1234:0a1b2c3d-1111-2222-3333-444444444444", "OPTIONS=-v --password abc"),
    ],
)
def test_a_secret(variable):
    assert is_secret(*variable.split("=", 1))


@pytest.mark.parametrize(
    "variable",
    [
        *("MAX_TOKENS=512", "TOKENIZERS_PARALLELISM=maybe", "SORT_KEY=date", "PRIMARY_KEY=customer_id", "KEYS=a,b"),
        *("PAD_TOKEN=<pad>", "MAX_TOKEN_LENGTH=77", "TOKEN_LIMIT=9000", "PASS=12", "COMPASS=north", "KEYBOARD=us"),
        *("BEARER_TOKEN_FILE=/tmp/bt", "GOOGLE_APPLICATION_CREDENTIALS=/key.json", "SSH_AUTH_SOCK=/tmp/agent"),
        *("PWD=/home/me", "XAUTHORITY=/x", "PATH=/opt/secret:/bin", "URL=https://me@host:80/a@b", "USE_TOKEN=true"),
        *("MODEL=sk-learn-compatible-estimator", "COMMIT=9896bba0c1d2e3f4a5b6", "BASH_FUNC_get_token%%=() { :; }"),
        *("PW_CUTOFF=45.5", "TOKEN_DIM=768", "N_TOKEN=512", "DESKTOP_SESSION=gnome", f"TOKEN_FILE=/tmp/{RANDOM}"),
    ],
)
def test_no_secret(variable):
    assert not is_secret(*variable.split("=", 1))


def test_a_dry_run_shows_no_inherited_value(world, capsys, monkeypatch):
    world.host.variables.update(API_TOKEN="hush", COLOUR="hue")
    monkeypatch.setenv("PASSED", "mine")
    assert world.command("submit", "--dry-run", "--env", "PASSED", "--env", "TYPED=shown", "--", "true") == 0
    printed = capsys.readouterr().out
    assert "COLOUR" in printed and "TYPED=shown" in printed
    assert not any(value in printed for value in ("hush", "=hue", " hue", "=mine"))


def test_a_secret_that_the_spec_refers_to_must_be_there_for_a_resubmit(world):
    world.host.variables.update(API_TOKEN="hush-1", OTHER_TOKEN="hush-2")
    (record,) = world.submit_records({**spec(), "environment": {"API_TOKEN": "${API_TOKEN}"}})
    assert b"hush" not in world.host.files[f"{record.batch}/specs.json"]
    world.cluster.run(record.native_id, 1)
    del world.host.variables["API_TOKEN"], world.host.variables["OTHER_TOKEN"]
    executor = world.executor()
    with pytest.raises(Exception, match="needs API_TOKEN, which") as raised:
        executor.resubmit([executor.job(record.native_id)])
    assert raised.value.kind == Refused.kind
    world.host.variables["API_TOKEN"] = "hush-3"
    (again,) = executor.resubmit([executor.job(record.native_id)])
    assert b"hush-3" in world.host.files[f"{again.current_info.batch}/job-0.sh"]


def test_a_resubmit_names_the_inherited_secrets_that_it_lacks(world, caplog):
    world.host.variables.update(PASS="second", API_TOKEN="hush")
    (native_id,) = world.submit(spec())
    world.cluster.run(native_id, 1)
    del world.host.variables["PASS"]
    executor = world.executor()
    executor.resubmit([executor.job(native_id)])
    assert "not set in this login: PASS\n" in caplog.text


def test_a_renewed_secret_is_the_same_work_to_a_token(monkeypatch):
    world, words = World("oar"), ("submit", "--token", "t", "--env", "API_TOKEN", "--env", "SEED", "--", "true")
    for secret, seed, code in (("hush-1", "11", 0), ("hush-2", "11", 0), ("hush-2", "12", 2)):
        monkeypatch.setattr(os, "environ", {"API_TOKEN": secret, "SEED": seed, "HOME": str(Path.home())})
        assert world.command(*words) == code
    assert len(world.cluster.jobs) == 1
