"""Refuses git commands that change settings which all worktrees share."""

from __future__ import annotations

from collections.abc import Sequence

from agents_shim.protocol import Error
from coordinatord.guard.programs import Arguments

_VALUED = "-f --file --blob -t --type --default --comment --value"
_CHANGING_OPTIONS = (
    "--add --replace-all --unset --unset-all --rename-section --remove-section -e --edit"
)
_READING_OPTIONS = (
    "--get --get-all --get-regexp --get-urlmatch --get-color --get-colorbool -l --list"
)
_CHANGING_VERBS = ("set", "unset", "rename-section", "remove-section", "edit")
_SHALLOW_OPTIONS = "--depth --shallow-since --shallow-exclude"
_REMOTE_CHANGES = ("add", "rename", "remove", "rm", "set-url", "set-branches")


def config_file_written(words: Sequence[str]) -> list[str]:
    """Return the file that `git config --file` would change, if it would."""
    given = Arguments(words, _VALUED)
    return given.values("-f --file") if _changes_config(given) else []


def check_settings(verb: str, words: Sequence[str], is_our_repository: bool) -> None:
    given = Arguments(words, _VALUED if verb == "config" else "")
    if verb == "config" and _changes_config(given) and not given.has("--worktree -f --file"):
        if is_our_repository or given.has("--global --system"):
            raise Error(
                "shared_settings",
                "All worktrees share git's settings, so this would change them for everyone.",
                "Use `git config --worktree NAME VALUE` for this task alone, or "
                "`git -c NAME=VALUE COMMAND` for one command.",
            )
    elif verb == "remote" and is_our_repository and "".join(given.operands[:1]) in _REMOTE_CHANGES:
        raise Error(
            "shared_settings",
            "All worktrees share the remotes, so this would change them for everyone.",
            "Fetch by address instead, with `git fetch URL BRANCH`. The queue does the pushing.",
        )
    elif verb in ("fetch", "pull") and is_our_repository and given.has(_SHALLOW_OPTIONS):
        raise Error(
            "shared_settings",
            "All worktrees share the history, so a shallow fetch would cut it for everyone.",
            "Run the command without that option, or run `agents-shim sync`.",
        )


def _changes_config(given: Arguments) -> bool:
    first = "".join(given.operands[:1])
    if given.has(_CHANGING_OPTIONS) or first in _CHANGING_VERBS:
        return True
    return (
        len(given.operands) > 1 and first not in ("get", "list") and not given.has(_READING_OPTIONS)
    )
