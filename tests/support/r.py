"""Runs R with the cluster functions of integrations/batchtools."""

import json
import shutil
import subprocess
from pathlib import Path

from support import CHECKOUT, need, with_programs_on_path

BATCHTOOLS = CHECKOUT / "integrations/batchtools"
_START = """
suppressMessages(library(batchtools))
options(batchtools.verbose = FALSE, batchtools.progress = FALSE, warn = 1)
source("psij.R")
reg <- if (dir.exists("registry")) loadRegistry("registry", writeable = TRUE) else makeRegistry("registry")
reg$cluster.functions <- makeClusterFunctionsPsij(%s)
say <- function(value) cat("said", jsonlite::toJSON(value, auto_unbox = TRUE), "\\n")
error_of <- function(call) tryCatch({ call; "no error" }, error = conditionMessage)
"""


def rscript(code, **variables):
    need(shutil.which("Rscript"), "R")
    shutil.copy(BATCHTOOLS / "psij.R", "psij.R")
    Path("program.R").write_text(code)
    environment = with_programs_on_path(**{"LC_ALL": "C.UTF-8", **variables})
    return subprocess.run(["Rscript", "program.R"], env=environment, capture_output=True, text=True)


class Registry:
    """Each `run` is a new R process on one registry."""

    def __init__(self, arguments):
        self.arguments, self.stderr = arguments, ""

    def run(self, code, **variables):
        """Gives each value that the code passes to `say`."""
        done = rscript(_START % self.arguments + code, **variables)
        self.stderr = done.stderr
        assert done.returncode == 0, done.stderr
        return [json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("said ")]
