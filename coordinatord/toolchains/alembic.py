"""Alembic, also as Flask-Migrate sets it up."""

from __future__ import annotations

import posixpath
import shlex

from coordinatord.toolchains.base import Project, Toolchain

# This needs neither a database nor an alembic.ini, and raises if there are several heads.
_ONE_HEAD = (
    "import sys; from alembic.script import ScriptDirectory; "
    "[ScriptDirectory(folder).get_current_head() for folder in sys.argv[1:]]"
)


class Alembic(Toolchain):
    def is_used_by(self, project: Project) -> bool:
        return bool(project.named("script.py.mako"))

    def extra_checks(self, project: Project) -> dict[str, list[str]]:
        """Two branches that each add a revision merge cleanly, and then there are two heads."""
        folders = sorted(posixpath.dirname(name) or "." for name in project.named("script.py.mako"))
        return {"migration-heads": [shlex.join(["python3", "-c", _ONE_HEAD, *folders])]}
