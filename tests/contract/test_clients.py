"""Clients of the Python interface on the live schedulers: ood_core's own get_info.py, and futures."""

import asyncio
import getpass
import json
import os
import subprocess
import sys
from concurrent.futures import as_completed, wait
from datetime import datetime, timedelta

from support import CHECKOUT


def get_info(bed, *flags):
    """By id. The script runs five hours east of UTC."""
    checkout = os.environ.get("TESTBED_OOD_CORE")
    folder = (
        f"{checkout}/lib/ood_core/job/adapters/psij"
        if checkout
        else CHECKOUT / "tests/support/ondemand/stand_in/scripts"
    )
    command = [sys.executable, f"{folder}/get_info.py", f"--executor={bed.name}", *flags]
    done = subprocess.run(command, env={**os.environ, "TZ": "XXX-5"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {row["native_id"]: row for row in json.loads(done.stdout)}


def test_ood_cores_get_info_script(bed):
    wait_for_go, go = bed.barrier()
    running = (
        bed.submit(wait_for_go, "--time", "1h", "--name", "mine"),
        bed.cluster.submit_natively(bed.folder, wait_for_go),
    )
    held = bed.submit(hold=True), bed.cluster.submit_natively(bed.folder, "true", hold=True, name="held")
    failed = bed.submit("exit 3")
    records = [bed.until(native_id, "ACTIVE") for native_id in running]
    bed.wait(failed)

    for flags in ((), ("--id=",), (f"--owner={getpass.getuser()}",)):
        rows = get_info(bed, *flags)
        assert [rows[key]["current_state"] for key in (*running, *held)] == ["ACTIVE", "ACTIVE", "HELD", "HELD"]
        assert failed not in rows and {rows[key]["owner"] for key in (*running, *held)} == {getpass.getuser()}
        assert [(rows[key]["wall_time"], rows[key]["dispatch_time"]) for key in held] == [(0, None)] * 2
    assert not get_info(bed, "--owner=nobody") and not get_info(bed, f"--id={bed.cluster.unknown_id}")

    mine = get_info(bed, f"--id={running[0]}")[running[0]]
    assert (mine["name"], mine["duration"], mine["current_state"]) == ("mine", 3600, "ACTIVE")
    for key in ("submission_time", "dispatch_time"):
        assert mine[key] == f"{datetime.fromisoformat(records[0][key]) + timedelta(hours=5):%Y-%m-%d %H:%M:%S}"
    assert get_info(bed, f"--id={held[1]}")[held[1]]["duration"] == (bed.info(held[1])["duration"] or 0) != 600

    go.touch()
    bed.cli("delete", *held)
    bed.wait(*running, *held)
    ends = [get_info(bed, f"--id={key}")[key]["current_state"] for key in (*running, *held, failed)]
    assert ends == ["COMPLETED", "COMPLETED", "CANCELED", "CANCELED", "FAILED"]


def test_futures(bed):
    executor, heard = bed.executor(), []
    good, bad, endless = jobs = [bed.job(script) for script in ("true", "exit 3", bed.barrier()[0])]
    good.set_job_status_callback(lambda _, status: heard.append(str(status.state)))
    executor.submit_many(jobs)
    futures = {executor.future(job): job for job in (good, bad)}
    ends = {futures[future]: future.result().exit_code for future in as_completed(futures, 150)}
    assert ends == {good: 0, bad: 3}

    async def look_again():
        return await asyncio.wrap_future(executor.future(executor.job(bad.native_id)))

    assert asyncio.run(look_again()).exit_code == 3
    bed.reached()
    future = executor.future(endless)
    assert future.cancel() and wait([future], 150).done and str(endless.status.state) == "CANCELED"
    assert heard == ["QUEUED", "ACTIVE", "COMPLETED"]
