"""Jobs in a real apptainer container."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import eventually, need


@pytest.fixture
def image():
    if subprocess.run(["unshare", "-Ur", "true"]).returncode:
        pytest.skip("this kernel gives users no namespaces")
    need(os.environ.get("TESTBED_CONTAINERS"), "apptainer")
    return f"{os.environ['TESTBED_CONTAINERS']}/image"


@pytest.fixture
def bed_with_apptainer(image, own_pool):
    return own_pool(f"""
        SINGULARITY = {os.environ["TESTBED_CONTAINERS"]}/apptainer/bin/apptainer
        SINGULARITY_IS_SETUID = false
        SINGULARITY_TARGET_DIR = /srv
        SINGULARITY_JOB = !isUndefined(TARGET.SingularityImage)
        SINGULARITY_IMAGE_EXPR = TARGET.SingularityImage
    """)


def both_ways(image):
    return [{"container_image": str(image), "transfer_container": False}, {"+SingularityImage": f'"{image}"'}]


def test_a_job_runs_in_its_image(bed_with_apptainer, image, monkeypatch):
    bed = bed_with_apptainer
    monkeypatch.setenv("MINE", "inherited")
    Path("x.sh").write_text("tool; echo $MINE ${PWD%/scratch}; echo result >made$1")
    jobs = [
        bed.start(executable="bash", arguments=["x.sh", str(n)], custom=way) for n, way in enumerate(both_ways(image))
    ]
    assert [bed.output(job) for job in jobs] == ["tool of the image\ninherited /srv\n"] * 2
    assert [Path(f"made{n}").read_text() for n in range(2)] == ["result\n"] * 2


def test_a_broken_image_ends_the_job_with_its_cause(bed_with_apptainer, image):
    bed = bed_with_apptainer
    shutil.copytree(image, "broken", symlinks=True, ignore=shutil.ignore_patterns("actions"))
    followed = bed.start("true", custom=both_ways(bed.folder / "broken")[0])
    alone = bed.submit(**both_ways("/no/such/image")[1])
    eventually(lambda: "Singularity test failed" in (followed.current_info.reason or ""), pause=0.05)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder), 200)
    assert bed.ends(followed) == [("FAILED", None)] and followed.current_info.cause == "start"
    record = bed.info(alone)
    assert (record["current_state"], record["cause"]) == ("FAILED", "start") and record["start_count"] <= 10
    assert "/no/such/image" in record["reason"]
