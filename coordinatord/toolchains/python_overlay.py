"""Makes a virtualenv that sees the packages of the interpreter that runs this program.

Whatever is installed later goes into the new virtualenv. An editable install of the operator's
checkout, or of another worktree, is pointed at the given checkout instead.

The user's own Python runs this, so it needs nothing that Python 3.8 lacks.
Arguments: the new virtualenv, the checkout that it is for, and the operator's checkout.
"""

from __future__ import annotations

import sys

# With -c, the first entry is the checkout, whose files could pass for the standard library.
if sys.path[:1] == [""]:
    del sys.path[0]

import os
import re
import shlex
import shutil
import site
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path


def package_folders() -> list[Path]:
    known = {site.getusersitepackages(), *site.getsitepackages()}
    return [Path(folder) for folder in sys.path if folder in known]


def redirect(text: str, checkout: Path, operator_checkout: Path) -> str:
    other_worktree = re.escape(str(checkout.parent)) + r"/coord-[\w-]+"
    # The operator's virtualenv often lies inside their checkout, and stays where it is.
    elsewhere = (
        rf"(?!{re.escape(sys.prefix)}/)({re.escape(str(operator_checkout))}|{other_worktree})"
    )
    return re.sub(rf"""{elsewhere}(?=[/'"\r\n]|\Z)""", lambda _: str(checkout), text)


def link_packages(own: Path, checkout: Path, operator_checkout: Path) -> None:
    """Python runs no .pth file in a folder that a .pth file adds, so those files are copied."""
    folders = package_folders()
    (own / "00-operator.pth").write_bytes(b"".join(bytes(folder) + b"\n" for folder in folders))
    for folder in reversed(folders):
        for file in (*folder.glob("*.pth"), *folder.glob("*editable*.py")):
            lines = os.fsdecode(file.read_bytes()).splitlines()
            if file.suffix == ".pth":
                is_path = re.compile(r"(?!#|import[ \t])\S").match
                lines = [os.path.normpath(folder / x) if is_path(x) else x for x in lines]
            text = redirect("\n".join(lines) + "\n", checkout, operator_checkout)
            (own / file.name).write_bytes(os.fsencode(text))


def scripts() -> Iterator[Path]:
    """Yield this interpreter's scripts, such as pip and pytest, that PATH leads to."""
    home = Path(sys.executable).parent
    # A version manager, such as pyenv, puts stand-ins for all of them beside its `python3`.
    stand_ins = Path(shutil.which("python3") or sys.executable).parent
    runs_ours = re.compile(re.escape(bytes(home)) + rb"/python[\d.]*\b")
    for folder in {home, Path(sysconfig.get_path("scripts")), Path(site.getuserbase(), "bin")}:
        for script in folder.glob("*"):
            if script.is_file() and os.access(script, os.R_OK):
                with script.open("rb") as file:
                    start = file.read(1024)
                if start[:2] == b"#!" and runs_ours.search(b"".join(start.split(b"\n")[:2])):
                    found = shutil.which(script.name)
                    if found and Path(found).parent.resolve() in (folder.resolve(), stand_ins):
                        yield script


def main(overlay: Path, checkout: Path, operator_checkout: Path) -> None:
    venv.create(overlay, symlinks=True)
    link_packages(next(overlay.glob("lib/*/site-packages")), checkout, operator_checkout)
    for script in scripts():
        if not (launcher := overlay / "bin" / script.name).exists():
            command = shlex.join([str(overlay / "bin/python"), str(script)])
            launcher.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
            launcher.chmod(0o755)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
