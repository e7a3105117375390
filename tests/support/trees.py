"""Folders of files that are hard to carry, and a way to compare them."""

import os
from pathlib import Path

ODD_NAMES = ("a b", "-rf", "new\nline", "é,'\"$x;*", "back\\slash\\n", " blank ", "\udcff.bin", ".hidden", "n" * 200)


def make_tree(root):
    root = Path(root)
    (root / "deep/er").mkdir(parents=True)
    (root / "empty folder").mkdir()
    for number, name in enumerate(ODD_NAMES):
        (root / name).write_bytes(bytes(range(256)) * number)
    (root / "deep/er/crlf").write_bytes(b"a\r\nb\0")
    (root / "deep/run.sh").write_text("#!/bin/sh\necho ran\n")
    (root / "deep/run.sh").chmod(0o755)
    return root


def contents(root):
    """By relative path: None for a folder, and for a file its bytes and whether it is executable."""
    return {
        str(path.relative_to(root)): None if path.is_dir() else (path.read_bytes(), bool(os.stat(path).st_mode & 0o100))
        for path in Path(root).rglob("*")
    }
