"""The commands and writes that a task's agent is refused, and the advice that it gets instead."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from agents_shim.place import OWN_PREFIX, Place
from agents_shim.protocol import UNDECIDED, Error
from coordinatord.guard import programs
from coordinatord.guard.git_settings import check_settings, config_file_written
from coordinatord.guard.processes import OWN_PROCESS_IDS, check_endings
from coordinatord.guard.programs import Arguments, Write
from coordinatord.guard.shell import UNKNOWN, ShellCommand, TooIntricate
from coordinatord.worktrees.instructions import is_copied_instruction

LAND = "Commit, then run `agents-shim submit --wait`."
_STASH_ADVICE = (
    "Commit the changes, or set them aside in this worktree alone with "
    "`git update-ref --create-reflog refs/worktree/stash $(git stash create) && git reset --hard`, "
    "and get them back with `git stash apply refs/worktree/stash`."
)
_GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env"
_WORKTREE_CHANGING_VERBS = (
    "add am apply bisect checkout checkout-index cherry-pick clean commit merge mv pull read-tree "
    "rebase reset restore revert rm sparse-checkout switch update-index"
)
_OPERATOR_COMMANDS = (
    "accept approve bump cancel connect disconnect gc pause repair resume revert run service stop"
)
_CHANGING_SQL = re.compile(r"(?i)\b(alter|create|delete|drop|insert|replace|update|vacuum)\b")


@dataclass(frozen=True)
class Guard:
    """Checks one task's commands and writes. It holds the paths and the branch to protect.

    Each check raises Error to refuse the action, and returns to allow it.
    """

    task: str
    worktree: Path
    checkout: Path
    """The operator's checkout."""
    worktrees: Path
    """The folder of all tasks' and gates' worktrees."""
    state: Path
    branch: str
    """The name of the target branch."""

    def check_script(self, script: str, folder: str) -> None:
        try:
            variables = {"PWD": folder, "HOME": str(Path.home()), **OWN_PROCESS_IDS}
            commands = []
            for command in programs.commands(script, variables):
                self._check_command(command)
                commands.append(command)
            check_endings(commands)
        except (TooIntricate, RecursionError):
            raise Error(
                "too_intricate",
                "The command is too long or too deeply nested to read.",
                "Keep commands short.",
                UNDECIDED,
            ) from None

    def check_write(self, write: Write) -> None:
        if not (path := _resolve(write.path, follow=not write.removes)):
            return
        private = self.state.parent / "worktrees" / self.worktree.name
        if path.is_relative_to(self.worktree) or path.is_relative_to(private):
            return

        def affects(folder: Path) -> bool:
            return path.is_relative_to(folder) or (write.removes and folder.is_relative_to(path))

        if path.is_relative_to(self.state):
            raise _work_log_error()
        if is_copied_instruction(path, self.worktrees):
            raise Error(
                "operator_only",
                f"{path} is a copy of the user's own instructions, so a change would be lost.",
                "Tell the user what to change in the original.",
            )
        # A scratch file next to the worktrees is harmless, but a wildcard there may match one.
        in_other_worktree = re.match(
            rf"{re.escape(str(self.worktrees))}/({OWN_PREFIX}|[^/]*[*?[])", str(path)
        )
        if in_other_worktree or (write.removes and self.worktrees.is_relative_to(path)):
            raise Error(
                "other_worktree",
                f"Changing {path} would touch worktrees other than this task's.",
                f"Work in {self.worktree}; `agents-shim sync` brings in what others have landed.",
            )
        if affects(self.checkout) or affects(self.state.parent):
            own = self.worktree
            if path.is_relative_to(self.checkout) and not path.is_relative_to(self.state.parent):
                own /= path.relative_to(self.checkout)
            raise Error(
                "operator_checkout",
                f"Changing {path} would touch the operator's checkout.",
                f"Make the change in {own} instead. {LAND}",
            )

    def _check_command(self, command: ShellCommand) -> None:
        for write in programs.writes(command):
            self.check_write(write)
        name, words = programs.program(command), command.words[1:]
        if name == "git":
            self._check_git(command)
        elif name == "coordinatord" and self._is_this_repository(command.path("")):
            self._check_operator_command(Arguments(words))
        elif name == "agents-shim":
            self._check_shim_command(Arguments(words), command.path(""))
        elif name == "sqlite3" and _CHANGING_SQL.search(" ".join([*words, command.stdin])):
            files = filter(None, (_resolve(command.path(word)) for word in words))
            if any(file.is_relative_to(self.state) and os.path.isfile(file) for file in files):
                raise _work_log_error()

    def _check_operator_command(self, arguments: Arguments) -> None:
        verb = arguments.operands[0] if arguments.operands else ""
        decides = verb in _OPERATOR_COMMANDS.split() or arguments.has("--release")
        if (
            decides
            and not arguments.has("-h --help --dry-run")
            and arguments.operands != ["cancel", self.task]
        ):
            raise Error(
                "operator_only",
                f"`coordinatord {verb}` is the operator's decision.",
                "Tell the operator what you need and why.",
            )

    def _check_shim_command(self, arguments: Arguments, folder: str) -> None:
        """The daemon knows a caller by its folder, so elsewhere an agent would pass for another."""
        verb = arguments.operands[0] if arguments.operands else ""
        decides = verb == "finish" or (verb == "start" and arguments.has("--spec --spec-file"))
        path = _resolve(folder)
        is_elsewhere = path and not path.is_relative_to(self.worktree)
        if decides and is_elsewhere and self._is_this_repository(folder):
            raise Error(
                "operator_only",
                f"In that folder, `agents-shim {verb}` would act in someone else's name.",
                f"Run it in {self.worktree}.",
            )

    def _check_git(self, command: ShellCommand) -> None:
        git_options = Arguments(command.words[1:], _GIT_OPTIONS, mixed=False)
        verb, *words = git_options.operands or [""]
        if git_options.has("-h --help") or words[:1] in (["-h"], ["--help"]):
            return
        command = programs.moved(command, git_options.values("-C"))

        def location(option: str, variable: str) -> str:
            values = git_options.values(option)
            return command.path(values[-1] if values else command.variables.get(variable, ""))

        repository, tree = (
            location("--git-dir", "GIT_DIR"),
            location("--work-tree", "GIT_WORK_TREE"),
        )
        for write in _paths_written_by_git(verb, words):
            self.check_write(write._replace(path=command.path(write.path)))
        if _changes_worktree(verb, Arguments(words, "-m -F -e")):
            self.check_write(Write(tree))
            self.check_write(Write(repository))
        is_this_repository = self._is_this_repository(repository)
        check_settings(verb, words, is_this_repository)
        if not is_this_repository:
            return
        if verb in ("push", "send-pack"):
            raise Error("push", "Tasks do not push; the queue does, once the gates pass.", LAND)
        if verb == "stash" and _uses_shared_stash(Arguments(words, "-m --message").operands):
            raise Error(
                "stash",
                "All worktrees share one stash, so agents pop each other's changes.",
                _STASH_ADVICE,
            )
        if {self.branch, f"refs/heads/{self.branch}"} & {*_branches_affected(verb, words)}:
            raise Error(
                "target_branch",
                f"All worktrees share the branch {self.branch}, and tasks neither use nor move it.",
                f"Stay on this task's branch; `agents-shim sync` merges the target in. {LAND}",
            )

    def _is_this_repository(self, folder: str) -> bool:
        """Return whether git finds this repository there, not a submodule or another repository."""
        if not (path := _resolve(folder)) or not os.path.isdir(path):
            return False
        for each in (path, *path.parents):
            if each == self.state.parent:
                return "modules" not in path.relative_to(each).parts
            if os.path.isfile(each / ".git") or os.path.isdir(each / ".git"):
                return Place(str(each)).state == str(self.state)
        return False


def _resolve(path: str, follow: bool = True) -> Path | None:
    """Resolve symlinks, the last one only if `follow`. Return None for an unknown path."""
    if path.startswith(UNKNOWN):
        return None
    path = path.replace(UNKNOWN, "?")
    folder, name = os.path.split(path)
    if follow or name in ("", ".", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(folder), name)


def _work_log_error() -> Error:
    return Error(
        "work_log",
        "Only the daemon writes the work log and the rest of its state.",
        'Add to the log with `agents-shim evidence "TEXT" --source FILE:LINE`.',
    )


def _paths_written_by_git(verb: str, words: list[str]) -> list[Write]:
    if verb == "config":
        return [Write(path) for path in config_file_written(words)]
    operands = Arguments(words, "-b -B --branch --depth --origin -o --reference -c").operands
    if verb == "worktree" and operands[:1] in (["add"], ["move"], ["remove"]):
        paths = operands[1:3] if operands[0] == "move" else operands[1:2]
        return [Write(path) for path in paths]
    return [Write(path) for path in operands[1:2]] if verb == "clone" else []


def _changes_worktree(verb: str, arguments: Arguments) -> bool:
    read_only = (
        arguments.has("--dry-run --check")
        or (verb == "apply" and arguments.has("--stat --numstat"))
        or (verb in ("add", "clean", "mv", "rm") and arguments.has("-n"))
        or arguments.operands in (["list"], ["log"])
    )
    return verb in _WORKTREE_CHANGING_VERBS.split() and not read_only


def _uses_shared_stash(operands: list[str]) -> bool:
    if operands[:1] == ["apply"] and len(operands) > 1:
        return bool(re.fullmatch(r"\d{1,3}|(refs/)?stash(@.*)?", operands[1]))
    return operands[:1] not in (["list"], ["show"], ["create"])


def _branches_affected(verb: str, words: list[str]) -> list[str]:
    """List the branches that a command would move, delete or switch to."""
    if verb in ("checkout", "switch"):
        create_options = "-b -B -c -C --create --force-create --orphan"
        arguments = Arguments(words, create_options)
        if created := arguments.values(create_options):
            return created
        switches = len(arguments.operands) == 1 and not arguments.has("-d --detach -p --patch")
        return arguments.operands if switches and "--" not in words else []
    arguments = Arguments(words, "-m" if verb == "update-ref" else "")
    operands = arguments.operands
    if verb == "branch" and arguments.has("-d -D --delete -m -M --move"):
        return operands
    if verb == "update-ref" or (verb == "branch" and arguments.has("-f --force")):
        return operands[:1]
    # Only `git fetch .` counts. Updating the local branch from the remote is harmless.
    if verb == "fetch" and operands[:1] == ["."]:
        return [refspec.partition(":")[2] for refspec in operands]
    return []
