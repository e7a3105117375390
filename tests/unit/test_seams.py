"""What keeps a move of the code from breaking the tests."""

import re

from support import CHECKOUT

INTERNAL = re.compile(r"""(from |import |["'])psij_ext\.[a-z]+\b""")


def test_only_the_support_folder_names_an_internal_module():
    tests = [path for path in (CHECKOUT / "tests").rglob("*.py") if "support" not in path.relative_to(CHECKOUT).parts]
    assert len(tests) > 50 and [path for path in tests if INTERNAL.search(path.read_text())] == []
