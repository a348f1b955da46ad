"""Finds editable installs, which would make a gate import the operator's code and not its own."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path


@cache
def editable_roots(checkout: Path, besides: Path | None = None) -> list[Path]:
    """Return the folders of the checkout, relative to it, that a Python on PATH imports from."""
    prefixes = [Path(folder).parent for folder in os.get_exec_path()] + [Path.home() / ".local"]
    installs = [
        file
        for prefix in dict.fromkeys(prefixes)
        if prefix != besides
        for pattern in ("*.pth", "__editable__*.py", "_editable_impl_*.py")
        for file in prefix.glob(f"lib/python*/site-packages/{pattern}")
    ]
    inside = re.compile(rf"{re.escape(str(checkout))}(/[^'\"\n]*)?(?=['\"\n]|\Z)")
    roots = set()
    for file in installs:
        for found in inside.finditer(file.read_text(errors="replace")):
            root = Path(found[0])
            # A .pth file names an import root; a finder module names the package itself.
            root = root if file.suffix == ".pth" else root.parent
            if root.is_relative_to(checkout) and "site-packages" not in root.parts:
                roots.add(root.relative_to(checkout))
    return sorted(roots)


def python_path(checkout: Path, tested: Path, besides: Path | None = None) -> dict[str, str]:
    """Return the variable that puts the tested tree wherever the operator's would be found."""
    inherited = [*map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))]
    folders = [tested / root for root in editable_roots(checkout, besides)] + [
        tested / each.relative_to(checkout) if each.is_relative_to(checkout) else each
        for each in inherited
    ]
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))} if folders != inherited else {}
