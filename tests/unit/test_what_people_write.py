"""Sizes, times, flags, tables and job scripts, up to the requests that they make."""

import json
import time
from pathlib import Path

import pytest

from support.seams.command import JobInput, verbs
from support.seams.features import Session, scheduler_class
from support.seams.inputs import require_neighbours, spec, values
from support.seams.values import JOB_ID_IN_PATH, BadInput

pytestmark = pytest.mark.usefixtures("folder")


def settings_of(scheduler, **given):
    settings = scheduler_class(scheduler).settings_class()
    settings.update(given)
    return settings


def requests(*words, on="oar"):
    return JobInput(verbs.parse(["submit", *words]), settings_of(on)).requests


def each(content, *command):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return requests("--each", "t.csv", *(command or ("--", "sim", "{a}", "{b}")))


def script(lines, *flags, on="oar"):
    Path("job.sh").write_text("#!/bin/bash\n" + "".join(f"{line}\n" for line in lines))
    return requests("job.sh", *flags, on=on)


@pytest.mark.parametrize(
    ("text", "size"),
    [("8G", 2**33), ("8gb", 2**33), ("8 GiB", 2**33), ("512M", 2**29), ("1.5T", 3 * 2**39), ("2Go", 2**31), (77, 77)],
)
def test_sizes(text, size):
    assert values.size_in_bytes(text, "x") == size


def test_times():
    written = {"90m": 5400, "2h": 7200, "1d12h": 129600, "1-12:00:00": 129600, "1-12": 129600, "1.1h": 3960}
    written.update({"2:30:00": 9000, "1 hour 5 min": 3900, "90.0 s": 90, "1e3": 1000, 30: 30})
    assert {text: values.duration(text, "x") for text in written} == written
    assert abs(values.past_time("36h", "x") - (time.time() - 36 * 3600)) < 600
    assert time.localtime(values.past_time("yesterday", "x"))[3:6] == (0, 0, 0)
    assert values.past_time("1970-01-02T00:00Z", "x") == 86400


def test_specs_and_settings_take_the_same_forms():
    settings = settings_of("htcondor", memory_per_core="1.5G", default_duration="1d", hold_grace="2m")
    assert (settings.memory_per_core, settings.default_duration, settings.hold_grace) == (3 * 2**29, 86400, 120)
    request = spec.read_spec({"script": "x", "resources": {"memory": "8G"}, "attributes": {"duration": "2h"}}, settings)
    assert (request.memory, request.duration) == (2**33, 7200)


def test_every_flag_reaches_its_field():
    flags = "-n x --group g -c 4 --nodes 2 --gpus 1 --mem 8G -t 2h --account a --queue q -o o -e e --chdir d --hold"
    more = "--env A=${B}=c --after-ok 1,2 --after-any 3 --set type=a --set type=b --set comment=hi"
    (request,) = requests(*flags.split(), *more.split(), "--", "sim", "-c", "--help")
    assert request._asdict().items() >= {
        **{"name": "x", "group": "g", "cpu_cores_per_process": 4, "node_count": 2, "gpu_cores_per_process": 1},
        **{"memory": 2**33, "duration": 7200, "account": "a", "queue_name": "q", "hold": True, "comment": "hi"},
        **{"stdout_path": "o", "stderr_path": "e", "directory": "d", "arguments": ("-c", "--help")},
        **{"environment": {"A": "$${B}=c"}, "native": {"type": ("a", "b")}},
        "dependencies": (("after_ok", "1"), ("after_ok", "2"), ("after_any", "3")),
    }.items()  # fmt: skip


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--mem", "8"], "8M or 8G"),
        (["--mem", "2x"], "--mem must be a size"),
        (["-t", "10"], "10s, 10m or 10h"),
        (["-t", "10:30"], "hours or minutes"),
        (["-t", "0h"], "above 0"),
        (["-c", "1", "-c", "2"], "given two"),
        (["--env", "A"], "NAME=VALUE"),
        (["--after-ok", ""], "names no job"),
        (["--group", ""], "must not be empty"),
        (["hostname"], "put -- before it"),
        (["ls", "-l"], "go after --"),
        (["--mem", "lots"], "such as 512M or 8G, not"),
        (["--mem", "0"], "such as 512M or 8G, not"),
        (["-t", "soon"], "or H:MM:SS, not"),
        (["-t", "besteffort"], "--set type=besteffort"),
        (["-l", "nodes=1"], "for -l, write --nodes N"),
        (["-p", "gpu"], "for -p, write --set property="),
        (["-q", "long"], "for -q, write --queue"),
        (["-S"], "for -S, write the script's path alone"),
        (["--cpus-per-task=4"], "write --cores N"),
        (["-o", "slurm-%j.out"], "%j is not filled in here: write %jobid%"),
        (["-e", "$(Process).err"], "write %a"),
        (["-o", "%arrayid%.out"], "write %a"),
        (["--array", "3"], "1-3 for 3 jobs, or 3-3"),
        (["--verbatim"], "for the table"),
    ],
)
def test_a_bad_flag_says_what_to_write(words, message):
    with pytest.raises(BadInput, match=message):
        requests(*words, "--", "true")


def test_a_flag_wins_over_a_spec_in_whatever_words_that_asks():
    Path("s.json").write_text(
        '{"executable": "a", "name": "old", "environment": {"A": "1", "B": "2"},'
        '"attributes": {"custom_attributes": {"RequestMemory": "1G", "request_disk": "1G", "rank": "1"}}}'
    )
    (request,) = requests(
        "s.json", "--mem", "2G", "-n", "new", "--env", "B=3", "--set", "RequestDisk=2G", on="htcondor"
    )
    assert (request.name, request.memory, request.environment) == ("new", 2**31, {"A": "1", "B": "3"})
    assert request.native == {"rank": ("1",), "RequestDisk": ("2G",)}


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,x y\n2,z\n",
        "\ufeffa;b\r\n1;x y\r\n;\r\n\r\n2;z",
        'a\tb\n"1"\t"x y"\n2\tz\n\t\n',
        '\n,,\n"A","B",\n1,x y,\n2,z,\n',
        'a , b\n1 , "x y"\n2,  z \n',
        "a,b\n 1, x y\n2\t,\xa0z \n",
        'a,b\n1, "x y" \n2,z',
        "sep=;\na;b;c,d\n1;x y;3,4\n2;z;5,6\n",
        "a;b;c,d\n1;x y;3\n2;z;4\n",
        "b\ta\r\nx y\t1\r\nz\t2\r\n".encode("utf-16"),
    ],
)
def test_a_table_as_people_save_it(content):
    assert [(job.array_index, job.arguments) for job in each(content)] == [(1, ("1", "x y")), (2, ("2", "z"))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b;c\n1,2;3\n", "ambiguous.* commas or by semicolons"),
        ("a,c\n1,2\n", r"no column \{b\}.*'a', 'c'"),
        ("My sweep\na,b\n1,2\n", "the first line must name the columns"),
        ("a,b\n1,2\n0,5,3\n", "line 3.* has 3"),
        ("a,b,\n1,5,2\n", "line 2.* has 3"),
        ("a,b\n1\n", "line 2.* has 1"),
        ('a,b\n1,"2\n3,4\n', "line 2.*quotes"),
        ('a, b\n1, "2\n3, 4\n', "quote"),
        ("a,b,a\n1,2,3\n", "2 columns"),
        ("a,b\n1,2\na,b\n", "header stands there again"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n# 3,4\n", "line 3.* may be a comment.*--verbatim"),
        ("a,b\n# to do\n1,2\n", "line 2.* may be a comment"),
        ("\n", "empty"),
        (b"a,b\n\xe9,1\n", "save it as UTF-8"),
        (b"PK\x03\x04\x14\x00\x06\x00", "save the table as CSV"),
    ],
)
def test_a_table_that_cannot_be_read_for_certain_is_refused(content, message):
    with pytest.raises(BadInput, match=message):
        each(content)


def test_cells_stay_text_wherever_they_go():
    flags = ("-n", "n{row}", "-o", "%a-{a}", "--chdir", "d{row}", "--env", "V={a}${{X}}")
    (job,) = each('a,b\n" ${HOME}{b}%a\n",\n', *flags, "--", "sim", "{{{a}}}", "{b}", "{ a }{row}")
    cell = " ${HOME}{b}%a\n"
    assert (job.name, job.stdout_path, job.directory) == ("n1", f"1-{cell}", "d1")
    assert job.arguments == (f"{{{cell}}}", "", f"{cell}1") and job.environment == {"V": f" ${cell[1:]}$${{X}}"}
    assert each("a\nx,y\nx;y\n", "--", "sim", "{a}")[0].arguments == ("x,y",)


def test_a_cell_is_never_given_to_a_shell_as_commands():
    assert each("a\n1.5\n", "--", "sh", "-c", "echo {a}")[0].arguments == ("-c", "echo 1.5")
    assert each("a\n$(id)\n", "--", "sh", "-c", 'echo "$1"', "sh", "{a}")[0].arguments[-1] == "$(id)"
    assert each("a\nf(1)\n", "--", "bash", "-e", "train.sh", "-c", "{a}")[0].arguments[-1] == "f(1)"
    for shell in ("env /bin/bash -l -Eec", "bash -c -e", "bash -eo pipefail -c --"):
        for cell in ("$(id)", "a b"):
            with pytest.raises(BadInput, match="line 3.*pass it as an argument"):
                each(f"a\n1\n{cell}\n", "--", *shell.split(), "echo {a}")


@pytest.mark.parametrize(
    ("content", "message", "first"),
    [
        ("a;b\n0,5;1\n1;2\n", "line 2.* misread the number 0,5", ("0,5", "1")),
        ('a,b\n1,"1,000.5"\n', "line 2.* misread the number 1,000.5", ("1", "1,000.5")),
        ("a,b\nkg,x\n1.5,y\n2e3,z\n", "line 2: 'kg'.* units", ("kg", "x")),
        ("a,b\n x,1\nTotal,1\n", "line 3.* totals", (" x", "1")),
        ("a,b\n#ff0000, 1\n", "line 2.* comment", ("#ff0000", " 1")),
    ],
)
def test_an_ambiguous_table_is_taken_only_verbatim(content, message, first):
    with pytest.raises(BadInput, match=f"{message}.*--verbatim"):
        each(content)
    assert each(content, "--verbatim", "--", "sim", "{a}", "{b}")[0].arguments == first


def test_what_only_resembles_a_slip_is_taken():
    jobs = each('a,b,unused\nNone," 1 ","0,5"\n5,"#2",\n7,"x, y \n ,z" ,\n')
    assert [job.arguments for job in jobs] == [("None", " 1 "), ("5", "#2"), ("7", "x, y \n ,z")]


@pytest.mark.parametrize(
    "command",
    [
        ["flock", "lock", "-c", "echo {a}"],
        ["nice", "python3", "-u", "-c", "print({a})"],
        ["Rscript", "-e", "f({a})"],
        ["awk", "-v", "n=1", "$1 > {a}", "file"],
        ["timeout", "9", "ssh", "host", "echo", "{a}"],
        ["bash", "--rcfile", "x", "-c", "echo {a}"],
        ["perl", "-eprint {a}"],
        ["su", "--command=echo {a}"],
    ],
)
def test_a_cell_is_code_to_no_other_program_either(command):
    assert len(each("a\n1\n", "--", *command)) == 1
    with pytest.raises(BadInput, match="line 2.*pass it as an argument"):
        each("a\n1); id\n", "--", *command)


@pytest.mark.parametrize("command", ["python3 train.py -c {a}", "awk -v x={a} -f p.awk {a}", "sim --strand R -e {a}"])
def test_a_plain_argument_of_such_a_program_takes_any_cell(command):
    assert each("a\nf(x y)\n", "--", *command.split())[0].arguments[-1] == "f(x y)"


@pytest.mark.parametrize(
    ("flag", "path", "cell"),
    [
        ("-o", "out/{a}.txt", "../notes"),
        ("-e", "{a}.txt", "/notes"),
        ("--chdir", "runs/{a}", ".."),
        ("-o", "{a}/o", ""),
    ],
)
def test_a_cell_leads_no_path_out_of_its_folder(flag, path, cell):
    with pytest.raises(BadInput, match="line 2: a cell would lead the path"):
        each(f"a,b\n{cell},x\n", flag, path, "--", "sim")


def test_a_cell_may_name_a_folder():
    (job,) = each("a,b\n/data,x/y\n", "-o", "{a}/{b}.out", "--chdir", "../{b}", "--", "sim")
    assert (job.stdout_path, job.directory) == ("/data/x/y.out", "../x/y")


def test_placeholders_in_requests():
    flags = "--mem {m} -c {row} -t {row}h --group g-{d} --send {d}/in --queue {d} --after-ok 1{row}"
    native = ("--set", "property=disk='{d}'", "--set", "resource={gpu='a'}/nodes=1", "--set", "job-name={{{d}}}")
    second = each("d,m\nx,1G\ny,2G\n", *flags.split(), *native, "--", "sim")[1]
    assert second._asdict().items() >= {
        **{"memory": 2**31, "cpu_cores_per_process": 2, "duration": 7200, "group": "g-y", "send": ("y/in",)},
        **{"queue_name": "y", "dependencies": (("after_ok", "12"),), "name": "{y}"},
        "native": {"property": ("disk='y'",), "resource": ("{gpu='a'}/nodes=1",)},
    }.items()  # fmt: skip


def test_placeholders_in_a_spec():
    given = {
        "executable": "sim",
        "stdin_path": "{d}.in",
        "resources": {"memory": "{m}"},
        "files": {"f": {"text": "{d}"}},
    }
    given["environment"] = {"A": "${HOME}/{d}", "JSON": '{"a": {"b": {row}}}', "PLAIN": "{{d}}"}
    Path("s.json").write_text(json.dumps({**given, "attributes": {"custom_attributes": {"comment": "it's {d}"}}}))
    first, second = each("d,m,home\nx,1G,\n${USER},2G,\n", "s.json")
    assert (first.stdin_path, second.memory, second.comment) == ("x.in", 2**31, "it's ${USER}")
    assert second.environment == {"A": "${HOME}/$${USER}", "JSON": '{"a": {"b": 2}}', "PLAIN": "{d}"}
    assert second.files == first.files == (("f", "e2R9", False),)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--token", "t-{a}"], "--token cannot differ by row"),
        (["--group", "{typo}"], "no column {typo}"),
        (["--mem", "{a}"], "line 3: --mem must be a size"),
        (["--set", "property=disk='{a}'"], "line 3: the scheduler would read the cell"),
    ],
)
def test_a_placeholder_that_cannot_be_filled_in_is_refused(flags, message):
    with pytest.raises(BadInput, match=message):
        each("a\n1G\n' OR '\n", *flags, "--", "sim")


_HEADER = [
    "set -e",
    "#OAR -l /nodes=2/core=4,walltime=2:30",
    "#OAR --name=my job  # a comment",
    "#OAR -O %jobname%.%jobid%",
    "#OAR -p \"host='a'\"",
    "#OAR -t besteffort",
    "#OAR -t idempotent",
    "#OAR -q long",
    "#OAR -a 12",
    "##OAR --hold",
]


def test_a_header_on_oar():
    (job,) = script(_HEADER)
    assert (job.node_count, job.cpu_cores_per_process, job.duration, job.queue_name) == (2, 4, 9000, "long")
    assert (job.name, job.stdout_path, job.hold) == ("my job", f"my job.{JOB_ID_IN_PATH}", False)
    assert job.native == {"property": ("host='a'",), "type": ("besteffort", "idempotent")}
    assert (job.dependencies, job.warnings) == ((("after_any", "12"),), ())


def test_on_htcondor_a_line_is_left_out_only_if_it_changes_no_result():
    with pytest.raises(BadInput, match="line 6, .*-p .*--set requirements=.*line 10, '#OAR -a 12': give --after-any"):
        script(_HEADER, on="htcondor")
    (job,) = script(_HEADER, "--set", "Requirements=true", "--after-ok", "3.0", on="htcondor")
    assert (job.node_count, job.duration, job.queue_name, list(job.native)) == (2, 9000, None, ["Requirements"])
    assert [line for line in _HEADER if any(repr(line) in warning for warning in job.warnings)] == _HEADER[5:8]


def test_flags_and_fields_win_over_the_header():
    (job,) = script(_HEADER, "-c", "8", "-t", "1h", "-n", "new")
    assert (job.node_count, job.cpu_cores_per_process, job.duration, job.stdout_path[:4]) == (2, 8, 3600, "new.")
    moldable = ["#OAR -l core=8,walltime=1", "#OAR -l core=4,walltime=2"]
    assert script(moldable)[0].native == {"resource": ("core=8,walltime=1", "core=4,walltime=2")}
    assert script(moldable, "-t", "3h")[0].native == {"resource": ("core=8", "core=4")}
    (job,) = script(["#OAR -l {gpu='a'}/nodes=1"], "-c", "2")
    assert job.native == {} and "{gpu='a'}/nodes=1" in job.warnings[0]
    (job,) = script(["#OAR -l nodes=1,walltime=$WT"], "-c", "2", "-t", "1h")
    assert not job.exclusive_node_use and "whole nodes" in job.warnings[0]

    settings = settings_of("oar", default_duration="1m", additional_attributes={"type": "x", "comment": "site"})
    given = {"script": "\n".join(_HEADER), "stdout_path": "%jobid%", "attributes": {"custom_attributes": {"p": "b"}}}
    job = spec.read_spec(given, settings)
    assert (job.stdout_path, job.duration, job.comment) == ("%jobid%", 9000, "site")
    assert job.native == {"type": ("besteffort", "idempotent"), "p": ("b",)}


@pytest.mark.parametrize(
    "lines",
    [
        ["#SBATCH --mail-user=me@example.org -N 1 --ntasks=1 -J my-time"],
        ["#PBS -N x"],
        ["#$ -cwd"],
        [" #OAR -n x"],
        ["cat <<EOF", "#OAR -n inner", "EOF"],
        ["[ $# = 0 ] && cat <<  EOF", "EOF x", "#OAR -n inner", "EOF"],
    ],
)
def test_a_line_that_changes_no_result_gets_a_warning(lines):
    (job,) = script(lines)
    assert job.name == "job.sh" and lines[len(lines) // 2].split()[0] in job.warnings[0]


@pytest.mark.parametrize(
    ("line", "flag", "on"),
    [
        ("#SBATCH --array=1-3", "--array 1-3", "oar"),
        ("#SBATCH -J x -c4", "--cores 4", "oar"),
        ("#SBATCH --mem-per-cpu 2G", "--mem SIZE", "htcondor"),
        ("#SBATCH -t 48:00:00", "--time TIME", "oar"),
        ("#SBATCH -o result.txt", "--output FILE", "oar"),
        ("#PBS -l nodes=1:ppn=8", "--cores 8", "oar"),
        ("#PBS -J 0-9:2", "--array 0-9:2", "oar"),
        ('#BSUB -J "sweep[1-5]"', "--array 1-5", "oar"),
        ("#$ -l h_rt=1:00:00", "--time TIME", "oar"),
        ("#OAR -l nodes=1,walltime=$WT", "--time TIME", "oar"),
        ("#OAR -l /nodes=1/cpu=2", "--cores N", "htcondor"),
        ("#SBATCH --export=ALL,SEED=3", "--env SEED=VALUE", "oar"),
        ('#PBS -v "SEED=3"', "--env SEED=VALUE", "oar"),
    ],
)
def test_a_line_that_is_not_honoured_is_refused_until_a_flag_settles_it(line, flag, on):
    with pytest.raises(BadInput) as refusal:
        script([line], on=on)
    assert f"line 2, {line!r}" in str(refusal.value) and flag in str(refusal.value)
    assert script([line], *flag.replace("s N", "s 8").replace("SIZE", "8G").replace("TIME", "2h").split(), on=on)


def test_each_variable_of_a_line_needs_its_own_flag():
    with pytest.raises(BadInput, match="give --env RATE=VALUE$"):
        script(["#SBATCH --export=ALL,SEED=3,RATE=4"], "--env", "SEED=3", "--env", "OTHER=1")
    assert script(['#SBATCH --export=ALL,time=5,OPTS="-Dx=1 y=2"'], "--env", "time=5", "--env", "OPTS=1")


def test_a_line_for_another_shell_is_refused():
    assert script(["#$ -S /bin/bash", "#PBS -S /bin/sh"])
    with pytest.raises(BadInput, match="line 2, .*start the script with #!/bin/tcsh$"):
        script(["#$ -cwd -S /bin/tcsh"])


def test_oars_lines_are_read_wherever_oarsub_reads_them():
    (job,) = script(["#SBATCH --array=1-3", "cat <<-'END'", "\tEND", "echo $((1 << n))", "#OAR -n late", "n=2"])
    assert (job.name, job.warnings) == ("late", ())
    with pytest.raises(BadInput, match="line 2, '#OAR -I': oarsub -S cannot read it"):
        script(["#OAR -I"])


def test_each_level_of_a_size_needs_its_own_flag():
    with pytest.raises(BadInput, match="give --nodes N.*give --gpus N$"):
        script(["#OAR -l /nodes=2/gpu=2/core=4"], "-c", "8", on="htcondor")
    with pytest.raises(BadInput, match="must be last"):
        script(["#OAR -l walltime=2:00:00,nodes=2"], "-t", "2h")


def test_another_schedulers_variables_are_set_or_refused_by_name():
    lines = ["#SBATCH -J x", "echo job $SLURM_JOB_ID", "make -j${SLURM_CPUS_PER_TASK:-1}", "cd $SLURM_SUBMIT_DIR"]
    assert script(lines[:3])[0].scheduler_variables == ("SLURM_ARRAY_TASK_ID",)
    with pytest.raises(BadInput, match="oar: line 5, .*SLURM_SUBMIT_DIR is not set here"):
        script(lines)
    assert script(lines, "--env", "SLURM_SUBMIT_DIR=.")


@pytest.mark.parametrize("command", ["./job.sh", "bash -l job.sh", "env A=1 timeout 5m ./job.sh", "python3 -u job.sh"])
def test_the_header_of_a_command_is_read(command):
    Path("job.sh").write_text("#!/bin/sh\n#OAR --array 2\n#OAR -l nodes=3\n")
    options, settings = verbs.parse(["submit", "--", *command.split()]), settings_of("oar")
    assert [job.node_count for job in JobInput(options, settings, Session.open(settings)).requests] == [3, 3]


def test_a_placeholder_in_a_line_for_the_scheduler_is_refused():
    Path("job.sh").write_text("#OAR -p cluster='{a}'\n")
    with pytest.raises(BadInput, match="a header line .* cannot differ by row"):
        each("a\nx\n", "job.sh")


def test_the_neighbours_that_a_script_needs(folder):
    for name in ("p/lib/common.sh", "p/result.txt", "p/results/old", "top.sh"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("p/job.sh").write_text('cd "$(dirname "$0")"\n. lib/common.sh\nmkdir -p results/\nsim >result.txt\n')
    assert requests("p/job.sh")[0].neighbours == ("p/lib/common.sh",)
    (job,) = requests(f"{folder}/p/job.sh")
    with pytest.raises(BadInput, match=f"add --send {folder}/p/lib$"):
        require_neighbours(job, ["common.sh"])
    require_neighbours(job, ["lib"])
    Path("p/job.sh").write_text('. "$(dirname "$0")/../top.sh"\n')
    assert requests("p/job.sh")[0].neighbours == ("top.sh",)
    with pytest.raises(BadInput, match="from a folder that holds both"):
        require_neighbours(requests(f"{folder}/p/job.sh")[0], ["top.sh"])


def test_an_array_in_a_specs_script_needs_the_flag():
    Path("s.json").write_text(json.dumps({"script": "#OAR --array 3\nid\n"}))
    with pytest.raises(BadInput, match="give --array 1-3"):
        requests("s.json")
    assert len(requests("s.json", "--array", "1-3")) == 3


def test_line_ends_in_a_specs_script_are_mended():
    given = {"script": "\ufeff#!/bin/sh\r\n#OAR -n x\r\ndate >result.txt\r\n"}
    assert spec.read_spec(given, settings_of("oar")).script == "#!/bin/sh\n#OAR -n x\ndate >result.txt\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("w.dag", "JOB A a.sub\n", "DAGMan file.*condor_submit_dag"),
        ("flow", "# two jobs\nJOB A a.sub\nPARENT A CHILD B\n", "DAGMan file"),
        ("Snakefile", "rule all:\n", "snakemake --executor psij"),
        ("t.py", "import sys\n", "no #! line.*-- python3"),
    ],
)
def test_another_tools_file_is_not_given_to_bash(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(BadInput, match=message):
        requests(name)


@pytest.mark.parametrize(
    ("words", "message"), [("cancel 1", "'delete'"), ("rm 1", "'delete'"), ("q", "'ls'"), ("ls -u me", "--owner USER")]
)
def test_a_habit_from_another_tool_is_answered(words, message):
    with pytest.raises(BadInput, match=message):
        verbs.parse(words.split())


def test_the_arrays_of_a_header():
    assert [job.array_index for job in script(["#OAR --array 3"])] == [1, 2, 3]
    Path("parameters").write_text("# none\na 'b c'\n\nd\n")
    jobs = script(["#OAR --array-param-file parameters"], "first")
    assert [job.arguments for job in jobs] == [("first", "a", "b c"), ("first", "d")]
    Path("parameters").write_bytes(b"a#b\r\n$HOME/*.txt >out\r\n")
    jobs = script(["#OAR --array-param-file parameters"])
    assert [(job.arguments, job.parameter_line) for job in jobs] == [(("a",), None), ((), "$HOME/*.txt >out")]


def test_a_submit_file_is_refused_and_an_old_script_is_not():
    Path("job.sub").write_text("Executable = sim\nrequest_cpus = 2\nQueue 5\n")
    with pytest.raises(BadInput, match="HTCondor submit file.*condor_submit"):
        requests("job.sub")
    Path("old.sh").write_bytes(b"# \xe9t\xe9\r\nexecutable=sim\r\nqueue=long\r\n")
    assert requests("old.sh")[0].script == "# \udce9t\udce9\nexecutable=sim\nqueue=long\n"
    assert script(["tr -d '\r'"])[0].script == "#!/bin/bash\ntr -d '\r'\n"
    Path("spec.txt").write_text(' [{"executable": "a"}]')
    assert requests("spec.txt")[0].executable == "a"
