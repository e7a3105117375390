"""A sample of arbitrary text through the live schedulers. tests/local/test_wrapper.py sends far more through bash."""

import os
import random

from support.seams.inputs import literal

PIECES = [
    *"'\"\\$`;&|<>(){}[]*?!#~%=,: \t\n\r\x01\x7f",
    "$(X)",
    "$$(Y)",
    "${Z}",
    "%jobid%",
    "é",
    "日本",
    "\udcff",
    "--",
    "a",
]


def test_arbitrary_text_arrives_byte_for_byte(bed, request):
    chance = random.Random(8)

    def text():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 12)))

    samples = [[text() for _ in range(5)] for _ in range(60 if request.config.getoption("--full") else 8)]
    jobs = []
    for number, (argument, value, name, directory, output) in enumerate(samples):
        (where := bed.folder / f"{number}{directory}").mkdir()
        arguments = ["-c", 'printf "%s\\0" "$1" "$V" "$PWD"', "bash", argument]
        fields = {"environment": {"V": literal(value)}, "name": name, "directory": where, "stdout_path": f"o{output}"}
        jobs.append(bed.job(executable="bash", arguments=arguments, **fields))
    bed.executor().submit_many(jobs[1:])
    bed.executor().submit(jobs[0])
    assert set(bed.ends(*jobs)) == {("COMPLETED", 0)}
    for job, (argument, value, name, _, output) in zip(bed.executor().info(jobs), samples):
        printed = (job.spec.directory / f"o{output}").read_bytes()
        assert printed.split(b"\0")[:3] == [os.fsencode(word) for word in (argument, value, job.spec.directory)]
        assert (job.current_info.name, job.current_info.directory) == (name, str(job.spec.directory))
    assert len(bed.cluster.jobs_from(bed.folder)) == len(jobs)


def test_an_awkward_work_directory(bed):
    bed.configure(work_directory=bed.folder / 'it\'s "my" #1, é')
    parents = bed.cli("submit", "--array", "1-2", stdin=bed.spec()).column("native_id")
    child = bed.submit("echo fine", after_ok=parents)
    assert bed.wait(child)[0]["current_state"] == "COMPLETED"
    assert bed.logs(child)["stdout"] == "fine\n"
