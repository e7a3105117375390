"""Pages of a listing, and a job's output from an offset, on the live schedulers."""

import time
from datetime import datetime

import pytest

from support import eventually


def test_pages_miss_and_repeat_nothing_while_jobs_arrive(bed):
    name = bed.folder.name  # OAR has other tests' jobs too

    def ended_jobs(count):
        ids = bed.cli("submit", "--hold", "-n", name, "--array", f"1-{count}", "--", "true").column("native_id")
        bed.cli("delete", *ids)
        bed.wait(*ids)
        return ids

    def page(*options):
        return bed.cli("get_info", "--name", name, "--since", bed.began, *options).column("native_id")

    early = ended_jobs(3)
    time.sleep(2)
    between = datetime.now().isoformat()
    waiting = bed.submit(hold=True, **{"job-name": name})
    everything = [*early, waiting, *ended_jobs(2)][::-1]
    first = page("--limit", "2")
    bed.submit(hold=True, **{"job-name": name})
    second = page("--limit", "2", "--before", first[-1])
    bed.cli("delete", waiting)
    third = page("--limit", "3", "--before", second[-1])
    assert [first, second, third] == [everything[:2], everything[2:4], everything[4:]]
    assert page("--before", everything[-1]) == [] and page("--until", between, "--limit", "9") == early[::-1]
    assert (
        bed.cli("ls", "--name", name, "--until", between, "--limit", "1", "--format", "ids").stdout.split() == early[2:]
    )
    assert "Invalid job id" in bed.cli("get_info", "--before", bed.cluster.unknown_id, code=1).stderr


@pytest.mark.full_on_oar
def test_logs_go_on_from_an_offset_while_the_job_writes(bed):
    barrier, go = bed.barrier()
    native_id = bed.submit(rf"printf 'one\n\xe2\x82'; echo oops >&2; {barrier}; printf '\xac\n'")

    def logs(*offsets):
        return bed.cli("logs", native_id, *offsets).json

    bed.reached()
    first = eventually(lambda: (reply := logs())["stdout"] and reply["stderr"] and reply)
    assert [first[key] for key in ("stdout", "stdout_offset", "stderr", "stderr_offset")] == ["one\n", 4, "oops\n", 5]
    assert logs("--stdout-offset", "2")["stdout"] == "e\n"
    go.touch()
    bed.wait(native_id)
    last = logs("--stdout-offset", "4", "--stderr-offset", "5")
    assert [last[key] for key in ("stdout", "stdout_offset", "stderr", "stderr_offset")] == ["€\n", 8, "", 5]
    assert logs("--stdout-offset", "9")["emptied"] == ["stdout"]
