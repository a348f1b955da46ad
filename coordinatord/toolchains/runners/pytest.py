"""pytest. An id is its node id, with the path from the checkout: `tests/test_a.py::test_b[1]`."""

from __future__ import annotations

import re
import zipfile

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.python import Python
from coordinatord.toolchains.runners.base import PLUGINS, Runner

_MODULE = "coordinatord_pytest"
# An older Python could not even parse the plugin.
_LOADER = f"""\
import sys
if sys.version_info >= (3, 8):
    from {_MODULE}_plugin import pytest_load_initial_conftests
"""


class Pytest(Runner):
    @classmethod
    def is_used_by(cls, project: Project) -> bool:
        return Python().is_used_by(project)

    def install(self) -> dict[str, str]:
        # pytest finds the plugin by its entry point. PYTEST_PLUGINS would make pytest fail
        # wherever PYTHONPATH is replaced or ignored. In a wheel, pip does not list the plugin.
        wheel = self.run.folder / f"{_MODULE}-1-py3-none-any.whl"
        info = f"{_MODULE}-1.dist-info"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(f"{_MODULE}.py", _LOADER)
            archive.writestr(f"{_MODULE}_plugin.py", (PLUGINS / "pytest_plugin.py").read_bytes())
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {_MODULE}\nVersion: 1\n"
            )
            archive.writestr(f"{info}/entry_points.txt", f"[pytest11]\n{_MODULE} = {_MODULE}\n")
        return self.run.prepended("PYTHONPATH", wheel)

    @staticmethod
    def plain_name(test_id: str) -> str | None:
        found = re.match(r"[^:>]+\.\w+::([^\[(]+)", test_id)
        # A doctest's name is dotted: `module.function`.
        return re.split(r"::|\.", found[1])[-1] if found else None
