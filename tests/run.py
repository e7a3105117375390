"""Runs pytest twice: most tests side by side, as they mostly wait, then those that must run alone."""

import subprocess
import sys

NO_TESTS = 5
pytest = [sys.executable, "-m", "pytest", *sys.argv[1:]]
# On two cores, more workers gain no time and starve OAR's server.
codes = {subprocess.call([*pytest, *part]) for part in (["-n", "4", "-m", "not alone"], ["-m", "alone"])}
sys.exit(0 if 0 in codes and codes <= {0, NO_TESTS} else 1)
