"""What keeps a move of the code from breaking the tests."""

import pkgutil
import re

from support import CHECKOUT

PARTS = [part.name for part in pkgutil.iter_modules([str(CHECKOUT / "psij_ext")]) if not part.name.startswith("_")]
INTERNAL = re.compile(rf"\bpsij_ext\.({'|'.join(PARTS)})\b")


def test_only_the_support_folder_names_an_internal_module():
    tests = [path for path in (CHECKOUT / "tests").rglob("*.py") if "support" not in path.relative_to(CHECKOUT).parts]
    assert "jobs" in PARTS and len(tests) > 50
    assert [path for path in tests if INTERNAL.search(path.read_text())] == []
