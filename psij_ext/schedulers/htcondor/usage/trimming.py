"""Picks some attributes out of a large history file. grep and awk are faster at that, and take another core."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from tempfile import TemporaryFile
from typing import IO

from psij_ext.host import Command
from psij_ext.host.local import LocalHost
from psij_ext.schedulers.htcondor.usage.record_block import IDS, Table

#: For less, starting the programs takes longer than it saves.
_WORTH_TRIMMING = 1 << 18
_STRETCHES_AHEAD = 2
#: For each record it prints a line for each name, empty if that is unset, and then 1 if it holds two jobs.
_AWK = r"""
BEGIN {
    count = split(names, name_at); for (i in name_at) place_of[name_at[i]] = i + 0
    split(ids, id_at); for (i in id_at) is_id[place_of[id_at[i]]] = 1
}
{
    # A line's usual start, "Name = ", is worked out only once.
    sign = index($0, "="); spelling = substr($0, 1, sign + 1); place = known[spelling]
    if (!place && $0 ~ end) {
        for (i = 1; i <= count; i++) { print text[i]; text[i] = "" }
        print has_two_jobs; has_two_jobs = ""; next
    }
    if (!place) {
        name = tolower(substr($0, 1, sign - 1)); gsub(/[ \t]/, "", name); place = known[spelling] = place_of[name]
        # With no space after the sign, the value starts one place earlier.
        if (substr(spelling, sign + 1) != " ") { delete known[spelling]; sign-- }
    }
    value = substr($0, sign + 2)
    if (text[place] != "" && place in is_id && text[place] != value) has_two_jobs = 1
    text[place] = value
}"""
_PIPELINE = """set -o pipefail
dd if="$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=1M |
    grep -aiE -e "$4" -e "^[[:blank:]]*(${5// /|})[[:blank:]]*=" |
    awk -v end="$4" -v names="$5" -v ids="$6" "$7" >"$8"
"""


def _path_of(file: IO[bytes]) -> str:
    """Not its own: a temporary file has none, and the schedd may rotate its history."""
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


def _table(file: IO[bytes], stretch: range, record_end: str, names: Sequence[str]) -> Table | None:
    arguments = [str(stretch.start), str(len(stretch)), record_end, " ".join(names), " ".join(IDS), _AWK]
    # A pipe would hold awk up, as this thread gets few turns to empty it. With nice, Python keeps a core to itself.
    with TemporaryFile() as output:
        argv = ["nice", "bash", "--norc", "-c", _PIPELINE, "bash", _path_of(file), *arguments, _path_of(output)]
        if LocalHost().run(Command(argv, environment={"LC_ALL": "C"})).code:
            return None
        text = output.read().decode(errors="surrogateescape")
    lines = (text.replace("\r\n", "\n") if "\r" in text else text).split("\n")[:-1]
    *columns, two_jobs = (lines[place :: len(names) + 1] for place in range(len(names) + 1))
    return Table(dict(zip(names, columns)), [*map(bool, two_jobs)])


def tables(
    file: IO[bytes], stretches: Iterable[range], record_end: str, names: set[str]
) -> Iterator[tuple[range, Table | None]]:
    """None for a stretch that is better read whole. The caller may add to `names` as it goes."""
    if os.fstat(file.fileno()).st_size < _WORTH_TRIMMING or sys.platform != "linux":
        yield from ((stretch, None) for stretch in stretches)
        return
    under_way: deque[tuple[range, Future[Table | None]]] = deque()
    with ThreadPoolExecutor(_STRETCHES_AHEAD) as threads:
        for stretch in stretches:
            under_way.append((stretch, threads.submit(_table, file, stretch, record_end, [*names])))
            if len(under_way) > _STRETCHES_AHEAD:
                oldest, table = under_way.popleft()
                yield oldest, table.result()
        yield from ((stretch, table.result()) for stretch, table in under_way)
