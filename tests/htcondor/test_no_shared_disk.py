"""With no setting, a job runs wherever the bare command would run it."""

import getpass
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from psij import InvalidJobException

from support import eventually, write_program
from support.htcondor_sites import OtherAccountsNode, fixed_address

elsewhere = pytest.mark.at("no-shared-disk")
PROGRAM = "import os, sys; print(os.getcwd()); print(open(sys.argv[1]).read()); open('made', 'w').write('result')"


def start_python(bed, **fields):
    Path("x.py").write_text(PROGRAM)
    Path("data").mkdir(exist_ok=True)
    Path("data/in.txt").write_text("pear")
    return bed.start(executable="python3", arguments=["x.py", "data/in.txt"], **fields)


@elsewhere
def test_a_first_job_runs_under_another_account(bed):
    bed.folder.chmod(0o700)
    job, who = start_python(bed), bed.start(f"id -un; echo $USER; ls {bed.folder} || touch $HOME/writable")
    where, content = bed.output(job).split()
    assert where.startswith(f"{bed.cluster.node.folder}/execute/") and content == "pear"
    assert bed.output(who) == f"{bed.cluster.node.user}\n\n"
    assert sorted(os.listdir()) == ["data", "made", "settings.ini", "work", "x.py"]
    assert Path("made").read_text() == "result"


@elsewhere
@pytest.mark.parametrize("over_ssh", [False, True])
def test_only_plain_files_in_the_directory_go_along(bed, sshd, over_ssh):
    if over_ssh:
        bed.configure(submit_host=sshd.url, ssh_command=" ".join(sshd.ssh))
    for name in ("job/a/x", "job/b/x", "job/job-0.sh", "job/with space", "job/whole", "job/opt", "job/unnamed"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    for name in ("job/.secret", "job/.hidden/key", "outside/key", "job/a,b"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("secret")
    Path("job/link").symlink_to("../outside/key")
    Path("job/linked").symlink_to("../outside")
    os.mkfifo("job/pipe")
    sent = [f"{bed.folder}/job/whole", "a/x", "./b/x", "job-0.sh", "with space", "--in=opt"]
    kept = [".secret", ".hidden/key", "../outside/key", f"{bed.folder}/outside/key", "link", "linked/key", "pipe", "a"]
    script = 'cat "$1" a/x b/x; echo; find . -type f ! -path "./.*" ! -name "_condor*" ! -name "psij-ext-*" | sort'
    spec = {"script": script, "arguments": [*sent, *kept, "a,b"], "directory": f"{bed.folder}/job"}
    expected = ["a/x", "b/x", "job-0.sh", "opt", "whole", "with space"]

    dry = bed.cli("submit", "--dry-run", stdin=spec)
    wrapper, *listed = re.search(r"(?s)# Sent to the nodes\n(.*?)\n\n", dry.json["rendered"])[1].splitlines()
    assert wrapper.endswith("/psij-ext-job-0.sh") and "'a,b'" in dry.stderr
    assert sorted(listed) == [f"{bed.folder}/job/{name}" for name in expected]
    (record,) = bed.cli("submit", "--wait", stdin=spec).json
    content, *arrived = Path(record["stdout_path"]).read_text().splitlines()
    assert (content, arrived) == ("job/wholejob/a/xjob/b/x", [f"./{name}" for name in expected])


@elsewhere
def test_the_cause_of_a_failed_start_comes_back(bed, sshd):
    write_program(Path("pre"), "false")
    jobs = [bed.job(executable="no-such-program"), bed.job("true", pre_launch="pre"), bed.job("exit 127")]
    bed.executor().submit_many(jobs)
    records = bed.wait(*(job.native_id for job in jobs))
    assert [(record["cause"], record["exit_code"]) for record in records] == [
        ("start", 127),
        ("start", 1),
        ("exit", 127),
    ]
    assert "no-such-program was not found" in records[0]["reason"] == bed.finish(jobs[0]).message
    assert not list(Path().glob("psij-ext*"))
    bed.configure(submit_host=sshd.url, ssh_command=" ".join(sshd.ssh))
    assert bed.wait(*(job.native_id for job in jobs)) == records


@elsewhere
def test_a_missing_directory_or_stream(bed):
    bed.configure(hold_grace=1)
    with pytest.raises(InvalidJobException, match="no directory /no/such"):
        bed.start("true", directory="/no/such")
    with pytest.raises(InvalidJobException, match="cannot make the folder of an output file.*/no"):
        bed.start("true", stdout_path="/no/such")
    status = bed.finish(bed.start("true", stdin_path="/no/such"))
    assert str(status.state) == "FAILED" and "/no/such" in status.message


@elsewhere
def test_logs_of_a_running_job(bed):
    script, go = bed.barrier()
    native_id = bed.submit(f"seq 1000; echo oops >&2; {script}")
    bed.reached()
    bed.until(native_id, "ACTIVE")
    logs = eventually(lambda: "note" not in (found := bed.cli("logs", "--id", native_id, "--tail", "2").json) and found)
    assert (logs["stdout"], logs["stderr"]) == ("999\n1000\n", "oops\n")
    bed.replace_tool("condor_tail", "echo the node is behind a firewall >&2; exit 1")
    run = bed.cli("logs", "--id", native_id)
    assert "firewall" in run.json["note"] and "firewall" in run.stderr
    go.touch()
    bed.wait(native_id)
    assert bed.logs(native_id)["stderr"] == "oops\n"


@elsewhere
def test_urls_as_inputs_and_outputs(bed):
    for name in ("served", "results"):
        Path(name).mkdir()
        Path(name).chmod(0o777)
    Path("served/in.txt").write_text("from the web\n")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    results = f"file://{bed.folder}/results"
    remaps = [f"one = {results}/one", f'"two = {results}/two"']
    custom = {"transfer_input_files": f"http://127.0.0.1:{server.server_port}/in.txt", "transfer_output_remaps": remaps}
    remapped = bed.start("cat in.txt | tee one two", custom=custom)
    destined = bed.start("echo 3 >three", custom={"output_destination": results})
    try:
        assert bed.output(remapped) == "from the web\n" and bed.ends(destined) == [("COMPLETED", 0)]
    finally:
        server.shutdown()
    assert [Path("results", name).read_text() for name in ("one", "two", "three")] == [*["from the web\n"] * 2, "3\n"]


def test_output_destination_alone_on_a_shared_disk(bed):
    Path("results").mkdir()
    job = bed.start("echo 3 >three", custom={"output_destination": f"file://{bed.folder}/results"})
    assert bed.ends(job) == [("COMPLETED", 0)] and Path("results/three").read_text() == "3\n"


@elsewhere
def test_doctor_says_what_it_found_and_tries_it(bed):
    rows = {row["check"]: row for row in bed.cli("doctor", "--test-job").json}
    assert "no slot can use your files" in rows["shared disk"]["detail"] and "came back" in rows["test job"]["detail"]
    with pytest.raises(InvalidJobException, match="needs a shared disk.*cannot use your files"):
        bed.start("true", resources={"node_count": 2})
    bed.configure(file_transfer="no")
    assert [row["check"] for row in bed.cli("doctor", code=1).json if not row["ok"]] == ["shared disk"]
    assert bed.cluster.raw(bed.submit(hold=True))["ShouldTransferFiles"] == "NO"


def test_a_shared_disk_is_used_and_the_collector_is_asked_once(bed):
    calls = bed.record_calls("condor_status")
    assert bed.output(start_python(bed)).split() == [str(bed.folder), "pear"]
    asked = calls()
    assert bed.cluster.raw(bed.submit(hold=True))["ShouldTransferFiles"] == "NO"
    assert calls() == asked != []


def test_a_pool_that_does_not_tell_works_either_way(bed):
    bed.replace_tool("condor_status", "exit 0")
    shared = start_python(bed, stdout_path="shared.out")
    assert bed.output(shared).split() == [str(bed.folder), "pear"]
    Path("made").unlink()
    apart = start_python(bed, stdout_path="apart.out", custom={"+FileSystemDomain": '"elsewhere"'})
    where, content = bed.output(apart).split()
    assert where.startswith(f"{bed.cluster.folder}/execute/") and (content, Path("made").read_text()) == (
        "pear",
        "result",
    )
    assert {bed.cluster.raw(job.native_id)["ShouldTransferFiles"] for job in (shared, apart)} == {"IF_NEEDED"}

    script, _ = bed.barrier()
    for name, custom in (("here", {}), ("there", {"+FileSystemDomain": '"elsewhere"'})):
        native_id = bed.submit(f"echo {name}; {script}", **custom)
        eventually(lambda: bed.logs(native_id)["stdout"] == f"{name}\n")  # noqa: B023
    awkward = bed.start("echo fine", stdout_path="a;b=$c")
    assert bed.output(awkward) == "fine\n"


@elsewhere
def test_a_pool_in_which_only_some_nodes_run_jobs_as_the_user(cluster, own_pool):
    address = fixed_address()
    node = OtherAccountsNode("campus", f"{address}START = TARGET.Elsewhere =?= true")
    bed = own_pool(f"{address}{node.trust}START = TARGET.Elsewhere =!= true")
    node.start()
    try:
        eventually(lambda: len(bed.cluster.run("condor_status", "-af", "Name").split()) == 2)
        Path("unnamed").write_text("seen\n")
        usual = bed.start("id -un; cat unnamed")
        far = bed.start("id -un", custom={"+Elsewhere": "true"})
        picky = bed.job("true", custom={"requirements": 'TARGET.UidDomain == "nodes.example"'})
        modest = bed.job("true", custom={"request_memory": "2G", "request_disk": "1M", "+Words": '"a b"'})
        large = bed.job("true", custom={"request_memory": "1T"})
        transfers = ["should_transfer_files = YES" in bed.executor().render(job) for job in (picky, modest, large)]
        assert transfers == [True, False, True]
        assert (bed.output(usual), bed.output(far)) == (f"{getpass.getuser()}\nseen\n", f"{node.user}\n")
    finally:
        node.stop()
