"""Measures each row of benchmarks/README.md beside its baseline, on both live schedulers.

Run it with `scripts/test.sh --benchmarks [--quick] [--only SCHEDULER] [ROW...]`.
"""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import campaigns
import functions
import growth
import history
import measuring
import packs
import rows
import scale
import transfers
import waiting
from bare import BareHTCondor, BareOar

from support.bed import Bed
from support.clusters import HTCondorPool, Sshd
from support.oar_clusters import OarCluster

ROWS = {
    name: row
    for module in (rows, growth, history, scale, waiting, campaigns, packs, transfers, functions)
    for name, row in module.ALL.items()
}


def measure(bare, sshd, scratch, wanted):
    for name, row in ROWS.items():
        if wanted and name not in wanted:
            continue
        folder = Path(tempfile.mkdtemp(dir=scratch))
        os.chdir(folder)
        bed = Bed(bare.cluster, folder)
        bed.configure(ssh_command=" ".join(sshd.ssh))
        # A bare oarsub fails without PWD.
        os.environ.update(PWD=str(folder), PSIJ_EXT_CONFIG=str(bed.ini), ANON_SALT="benchmark")
        try:
            for line in row(bed, bare, sshd):
                print(f"| {bed.name} | {line} |", flush=True)
        finally:
            bare.forget(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("htcondor", "oar"))
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--quick", action="store_true", help="the headline rows, in fewer rounds")
    options = parser.parse_args()
    if options.quick:
        measuring.patience, options.rows = 20, options.rows or [row.__name__ for row in rows.HEADLINES]
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Scheduler | Work | Ours | Baseline | Ratio | At most |\n|---|---|---|---|---|---|")
    scratch = Path(tempfile.mkdtemp(prefix="psij-"))
    sshd = Sshd(scratch / "sshd")
    try:
        if options.only != "oar" and os.environ.get("TESTBED_HTCONDOR"):
            pool = HTCondorPool(scratch / "pool")
            os.environ.update(pool.environment, PATH=f"{pool.bin}:{os.environ['PATH']}")
            try:
                measure(BareHTCondor(pool), sshd, scratch, options.rows)
            finally:
                pool.stop()
        if options.only != "htcondor" and os.environ.get("TESTBED_OAR"):
            measure(BareOar(OarCluster(sshd)), sshd, scratch, options.rows)
    finally:
        sshd.stop()
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
