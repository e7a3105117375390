"""Our spelling for what people type out of habit from oarsub, condor_submit and Slurm."""

from __future__ import annotations

from collections.abc import Sequence


def _by_word(spellings: dict[str, str]) -> dict[str, str]:
    return {word: ours for ours, words in spellings.items() for word in words.split()}


VERBS = _by_word(
    {
        "delete": "cancel rm remove del kill stop scancel qdel oardel condor_rm",
        "ls": "q list stat status jobs ps history squeue sacct qstat oarstat condor_q condor_history",
        "submit": "sub batch sbatch qsub oarsub condor_submit",
        "run": "srun exec condor_run",
        "release": "resume unhold oarresume condor_release",
        "hold": "suspend pause oarhold condor_hold",
        "nodes": "sinfo oarnodes condor_status",
        "logs": "tail output peek condor_tail",
        "resubmit": "retry requeue rerun",
    }
)
_WHEN_SENDING = _by_word(
    {
        "--nodes N, --cores N, --gpus N and --time 2h, or --set resource=TEXT": "-l --resource",
        "--set property=SQL on OAR, --set requirements=EXPRESSION on HTCondor, or --queue NAME": "-p",
        "--set property=SQL, or on HTCondor --set requirements=EXPRESSION": "--property -C --constraint",
        "--queue NAME": "-q --partition",
        "the script's path alone, as its #OAR lines are always read": "-S --scanscript",
        "--output FILE": "-O --stdout",
        "--error FILE": "-E --stderr",
        "--chdir DIR, or for a dependency --after-ok IDS": "-d",
        "--chdir DIR": "-D --directory --workdir",
        "--after-any IDS, or for an array --array 1-10": "-a",
        "--after-ok IDS or --after-any IDS": "--anterior --dependency --after",
        "--set reservation=TIME on OAR, or --set start_time=TIME": "-r --reservation --begin",
        "--set type=TYPE": "--type",
        "--account NAME": "-A --project",
        "--name NAME": "-J --job-name -batch-name",
        "--nodes N": "-N",
        "--cores N": "--cpus --cpus-per-task --ntasks --ntasks-per-node",
        "--gpus N": "-G --gres --gpu --gpus-per-node --gpus-per-task",
        "--mem 8G, for the whole job": "--memory --mem-per-cpu",
        "--time 2h": "--walltime --duration",
        "--env NAME=VALUE": "--export",
        "--set email=ADDRESS": "--notify --mail-user --mail-type",
        "--set KEY=VALUE": "-append --checkpoint --signal",
        "--each TABLE, or #OAR --array-param-file in the script": "--array-param-file",
        "--array 1-10": "-queue",
        "--set file_transfer=spool": "-spool",
        "--dry-run": "-dry-run --test-only",
        "--format ids": "--parsable",
        "--hold": "-H",
        "psij-ext submit, with --wait to wait for the jobs": "--array --each",
        "the command after --": "--wrap",
        "psij-ext run -- COMMAND, as there are no interactive jobs": "-I -i --interactive -interactive --pty",
    }
)
_WHEN_CHOOSING = _by_word(
    {
        "--owner USER": "-u --user -submitter",
        "the ids alone": "-j --job --jobs",
        "--state STATES": "-s -t --states",
        "--format json": "-J --json -json -l -long -f --full",
        "--explain, with ls": "-analyze -better-analyze",
        "--owner USER, or --state queued,held,active": "-all --all",
    }
)


def hints(flags: Sequence[str], *, is_sending: bool) -> list[str]:
    spellings = _WHEN_SENDING if is_sending else _WHEN_CHOOSING
    names = [flag.partition("=")[0] for flag in flags]
    known = next((name for name in (*names, *(name[:2] for name in names if is_sending)) if name in spellings), None)
    return [f"for {known}, write {spellings[known]}"] if known else []
