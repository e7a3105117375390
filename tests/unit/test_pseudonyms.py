import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.seams.features import Keyed
from support.seams.values import UsageRow


def test_100000_users_do_not_collide():
    keyed = Keyed(b"salt", "owner")
    assert len({keyed.name(f"user{number}") for number in range(100_000)}) == 100_000


def test_the_pseudonym_is_a_stored_format():
    # printf alice | openssl dgst -sha256 -hmac pepper
    row = Keyed(b"pepper", "owner").apply(UsageRow("alice", "alice.alice", Cmd="/Alice/x", TransferOutput="ALICE.out"))
    name = "pf2f95d059a71b4aa"
    assert (row.Owner, row.AcctGroup, row.Cmd, row.TransferOutput) == (
        name,
        f"{name}.{name}",
        f"/{name}/x",
        f"{name}.out",
    )


def hidden(owner, path):
    row = Keyed(b"pepper", "owner").apply(UsageRow(owner, Iwd=path))
    return row.Iwd.replace(row.Owner, "*")


@pytest.mark.parametrize(
    ("owner", "path", "expected"),
    [
        ("jane.doe@uni.example", "/home/jane.doe", "/home/*"),
        ("jane.doe@uni.example", "/uni/Jane Doe/jane.doe@uni.example/JDoe_2/doe-jane/does", "/uni/*/*/*_2/*/does"),
        ("jane_doe", "/jane/DoeJane/JaneThesis/janet", "/*/*/*Thesis/janet"),
        ("anne-marie.dupont", "/anne/annemarie/dupont/anne_marie", "/*/*/*/*"),
        ("CAMPUS\\jo", "/home/jo/job", "/home/*/job"),
        ("li", "/usr/lib/li/LI_2024/li7", "/usr/lib/*/*_2024/*7"),
        ("u1", "/u12/u1/u1_old", "/u12/*/*_old"),
        ("alice", "/alicework,x.Alice", "/*work,x.*"),
        ("a+b", "/a+b/aab", "/*/aab"),
    ],
)
def test_forms_of_a_name(owner, path, expected):
    assert hidden(owner, path) == expected


# Names and other words have no letter in common, so that only a name that was put in can be found.
pieces = st.text("ghijklmé", min_size=2, max_size=8)
other_words = st.text("qrstuvw", min_size=1, max_size=5)


@given(st.lists(pieces, min_size=1, max_size=3), st.sampled_from(["", "@uni.example"]), other_words, st.data())
def test_no_form_of_the_name_is_left(parts, domain, word, data):
    owner = ".".join(parts) + domain
    form = data.draw(st.sampled_from([owner, *parts, *(joint.join(parts) for joint in ("", ".", "_", "-", " "))]))
    form = data.draw(st.sampled_from([form, form.upper(), form.title()]))
    before, after = (data.draw(st.sampled_from("/._-, 7")) for _ in range(2))
    assert re.fullmatch(
        rf"/{word}{re.escape(before)}\*[*._ -]*{re.escape(after)}{word}",
        hidden(owner, f"/{word}{before}{form}{after}{word}"),
    )


@given(pieces.filter(lambda login: len(login) < 5), other_words, st.sampled_from(["{0}{1}", "{1}{0}", "{1}{0}{1}"]))
def test_a_short_login_inside_a_word_is_left_alone(login, word, shape):
    path = f"/{shape.format(login, word)}/{word}"
    assert hidden(login, path) == hidden(f"{login}@uni.example", path) == path
