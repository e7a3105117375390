"""Asks of an executor what ood_core's script of this name does, for when TESTBED_OOD_CORE names no checkout."""

import argparse
import json

import psij
from psij.serialize import JSONSerializer


def row_of(job):
    spec = JSONSerializer()._from_spec(job.spec)
    nested = {**spec.pop("attributes"), **spec.pop("resources")}
    row = {**vars(job.current_info), **spec, **nested, "duration": job.spec.attributes.duration.total_seconds()}
    times = ["submission_time", *(["dispatch_time"] if row["dispatch_time"] else [])]
    return {**row, "wall_time": int(row["wall_time"]), **{key: row[key].strftime("%F %T") for key in times}}


flags = argparse.ArgumentParser()
for flag in ("--id", "--owner", "--executor"):
    flags.add_argument(flag)
given = flags.parse_args()
bare = psij.Job()
bare._native_id = given.id
jobs = psij.JobExecutor.get_instance(given.executor).info([bare] if given.id else None, given.owner)
print(json.dumps([row_of(job) for job in jobs]))
