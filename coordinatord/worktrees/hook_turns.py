"""Makes the pre-commit hooks of all tasks take turns.

Git has one stash for all worktrees. Some hooks keep a backup there and find it again by position,
so two that run at once can drop or apply the wrong entry, even one of the operator's.

A task's `core.hooksPath` then names a folder of wrappers, which run the real hooks.
"""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from agents_shim.launch import python
from coordinatord.system import in_turn

# These get a wrapper even if they do not exist yet, since a later commit may add them.
_USUAL_HOOKS = (
    "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg "
    "commit-msg post-commit pre-rebase post-checkout post-merge post-rewrite pre-push pre-auto-gc"
)
_WRAPPER = """\
#!/bin/sh
hook={folder}/${{0##*/}}
test -x "$hook" || exit 0
case $0 in */pre-commit | */pre-merge-commit)
    # A hook that has the turn may make a commit of its own.
    test -n "$COORDINATORD_HAS_TURN" || exec env COORDINATORD_HAS_TURN=1 {take_turn} "$0" "$@";;
esac
exec "$hook" "$@"
"""


def write_wrappers(wrappers: Path, hooks: Path, common: Path) -> None:
    """Fill `wrappers` with scripts that run the hooks. Folders beside it share its lock."""
    folder = shlex.quote(str(hooks))
    if hooks.is_relative_to(common):  # The repository may be moved.
        folder = f"$(git rev-parse --git-common-dir)/{shlex.quote(str(hooks.relative_to(common)))}"
    take_turn = shlex.join(python("-m", in_turn.__name__, str(wrappers.with_name("hooks.lock"))))
    script = _WRAPPER.format(folder=folder, take_turn=take_turn)
    wrappers.mkdir(exist_ok=True)
    for name in {*_USUAL_HOOKS.split(), *(each.name for each in hooks.glob("*"))}:
        (wrappers / name).write_bytes(os.fsencode(script))
        (wrappers / name).chmod(0o755)
