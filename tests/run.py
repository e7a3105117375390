"""Runs pytest twice: most tests side by side, as they mostly wait, then those that must run alone.

With `--full` and no other argument, the contract suite then runs at each of the other sites.
"""

import os
import subprocess
import sys

NO_TESTS = 5
#: Each with the variable that says that scripts/test.sh has prepared it.
OTHER_SITES = {"no-shared-disk": "TESTBED_OTHER_ACCOUNT", "strict": "TESTBED_HTCONDOR", "oar-2.6": "TESTBED_OAR26"}

runs = [sys.argv[1:]]
if sys.argv[1:] == ["--full"]:
    runs += [["--site", site, "tests/contract"] for site, variable in OTHER_SITES.items() if os.environ.get(variable)]
# On two cores, more workers gain no time and starve OAR's server.
parts = (["-n", "4", "-m", "not alone"], ["-m", "alone"])
codes = {subprocess.call([sys.executable, "-m", "pytest", *run, *part]) for run in runs for part in parts}
# The second pass of --full has none of the long runs, so -k may leave it nothing.
ran_enough = 0 in codes or os.environ.get("TESTBED_SECOND_PASS")
sys.exit(0 if ran_enough and codes <= {0, NO_TESTS} else 1)
