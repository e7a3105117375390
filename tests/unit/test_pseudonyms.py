from psij_ext.model import UsageRow
from psij_ext.usage.pseudonyms import Keyed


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
