"""Pages of a long history, through the real condor_history."""

import random
import time
from pathlib import Path

import pytest

from support.history import history_text

HOUR = 3600


@pytest.fixture
def newest_first(bed):
    """The ids of 600 jobs of as many hours. Some ran for weeks, and many share their second of submission."""
    chance, start, jobs = random.Random(1), int(time.time()) - 1200 * HOUR, []
    for number in range(600):
        submitted = start + number // 3 * 3 * HOUR
        jobs.append((submitted + chance.choice([1] * 9 + [500]) * HOUR, submitted, 10**6 + number))
    times = ("EnteredCurrentStatus", "CompletionDate")
    Path("history").write_text(
        "".join(
            history_text(cluster, ["alice", "bob"][cluster % 2], QDate=submitted, **dict.fromkeys(times, ended))
            for ended, submitted, cluster in sorted(jobs)
        )
    )
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    return [f"{cluster}.0" for _, _, cluster in jobs][::-1]


def test_the_pages_add_up_to_the_history(bed, newest_first):
    for owner, expected in (("alice", newest_first[1::2]), ("bob", newest_first[::2])):
        found, options = [], ("--owner", owner, "--since", "100d", "--limit", "71", "--format", "ids")
        while page := bed.cli("get_info", *options, *(["--before", found[-1]] if found else [])).stdout.split():
            found += page
        assert found == expected


def test_a_narrow_selector_looks_further_back(bed, newest_first):
    options = ("--owner", "bob", "--since", "100d", "--limit", "2")
    assert bed.cli("get_info", *options, "--cause", "memory").json == []
    assert bed.cli("get_info", *options, "--until", "1194.5h").column("native_id") == ["1000005.0", "1000003.0"]


def test_the_first_page_reads_only_the_end(bed, newest_first):
    bed.replace_tool("condor_history", 'real "$@" | tee -a $here/answers')
    options = ("--owner", "bob", "--since", "100d", "--limit", "60")
    assert bed.cli("get_info", *options).column("native_id") == newest_first[::2][:60]
    answers = Path("answers").read_text()
    assert '"ClusterId": 1000599' in answers and '"ClusterId": 1000003' not in answers
