"""Runs pytest twice: most tests side by side, as they mostly wait, then those that must run alone."""

import os
import subprocess
import sys

NO_TESTS = 5
pytest = [sys.executable, "-m", "pytest", *sys.argv[1:]]
# On two cores, more workers gain no time and starve OAR's server.
codes = {subprocess.call([*pytest, *part]) for part in (["-n", "4", "-m", "not alone"], ["-m", "alone"])}
# The second pass of --full has none of the long runs, so -k may leave it nothing.
ran_enough = 0 in codes or os.environ.get("TESTBED_SECOND_PASS")
sys.exit(0 if ran_enough and codes <= {0, NO_TESTS} else 1)
