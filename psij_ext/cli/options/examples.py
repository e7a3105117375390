"""What each --help starts with."""

from textwrap import indent

_SWEEP = "psij-ext submit --each params.csv --group sweep -c 4 --mem 8G -t 2h -- ./sim {alpha} {seed}"
_LINES = {
    "psij-ext": [
        _SWEEP,
        "psij-ext ls --group sweep --summary",
        "psij-ext resubmit --group sweep --cause memory --mem 2x",
        "psij-ext run -t 10m -- python3 plot.py",
    ],
    "submit": [
        "psij-ext submit -c 4 --mem 8G -t 2h -- ./sim --steps 100",
        _SWEEP,
        "psij-ext submit job.sh",
        """echo '{"executable": "/bin/echo", "attributes": {"duration": "10m"}}' | psij-ext submit""",
    ],
    "run": [
        "psij-ext run -t 10m -- python3 plot.py",
        "psij-ext run --send plot.py --fetch plot.png -- python3 plot.py",
    ],
    "ls": ["psij-ext ls", "psij-ext ls --group sweep --summary", "psij-ext ls --state queued --explain"],
    "resubmit": ["psij-ext resubmit --group sweep --cause memory --mem 2x", "psij-ext resubmit 12.0 -t 4h"],
    "get_info": [
        "psij-ext get_info 12.0 12.1",
        "psij-ext get_info --group sweep --state failed --format ids",
        "psij-ext get_info --owner me --since 30d --limit 50 --before 12.0",
    ],
    "hold": ["psij-ext hold --group sweep --state queued"],
    "release": ["psij-ext release --group sweep"],
    "delete": ["psij-ext delete 12.0 12.1", "psij-ext delete --group sweep --dry-run --format table"],
    "wait": ["psij-ext wait --group sweep --timeout 12h --format table", "psij-ext wait --follow --forever"],
    "logs": ["psij-ext logs 12.0 --format table", "psij-ext logs -f 12.0 --format table"],
    "fetch": ["psij-ext fetch --id 12.0 result.csv plots --to run-12", "psij-ext fetch --id 12.0 --list"],
    "clean": ["psij-ext clean --group sweep", "psij-ext clean --until 90d --dry-run --format table"],
    "cluster_info": ["psij-ext cluster_info --format table"],
    "nodes": ["psij-ext nodes --state suspected,dead --format table"],
    "accounts": ["psij-ext accounts --format table"],
    "queues": ["psij-ext queues --format table"],
    "usage": [
        "psij-ext usage --since 30d > usage.csv",
        "psij-ext usage --summary --by group,month --format table",
        "psij-ext usage --publish --file history.*.gz > public.csv",
    ],
    "doctor": ["psij-ext doctor --test-job --format table"],
    "connect": ["psij-ext connect --url ssh://me@frontend", "psij-ext connect --url ssh://me@frontend --close"],
    "schema": ["psij-ext schema", "psij-ext schema record"],
    "psij-ext-gate": ['restrict,command="psij-ext-gate --read-only --own-jobs" ssh-ed25519 AAAA...'],
}
EXAMPLES = {topic: indent("\n".join(lines), "  ") for topic, lines in _LINES.items()}
