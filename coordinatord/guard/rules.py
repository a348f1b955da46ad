"""What an agent in a task is refused, and what it is told to do instead."""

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

LAND = "Commit, then run `agents-shim submit --wait`."
_SET_ASIDE = (
    "Commit the changes, or set them aside in this worktree alone with "
    "`git update-ref --create-reflog refs/worktree/stash $(git stash create) && git reset --hard`, "
    "and get them back with `git stash apply refs/worktree/stash`."
)
_GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env"
_CHANGE_A_WORKTREE = (
    "add am apply bisect checkout checkout-index cherry-pick clean commit merge mv pull read-tree "
    "rebase reset restore revert rm sparse-checkout switch update-index"
)
_DECISIONS = "approve cancel connect disconnect gc pause resume run service stop"
_CHANGING_SQL = re.compile(r"(?i)\b(alter|create|delete|drop|insert|replace|update|vacuum)\b")


@dataclass(frozen=True)
class Guard:
    """The rules for one task. Each check raises the refusal, or returns."""

    task: str
    worktree: Path
    checkout: Path
    """The operator's."""
    worktrees: Path
    """The folder of all tasks' and gates' worktrees."""
    state: Path
    branch: str
    """The target's."""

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
        if not (path := _real(write.path, follow=not write.removes)):
            return
        private = self.state.parent / "worktrees" / self.worktree.name
        if path.is_relative_to(self.worktree) or path.is_relative_to(private):
            return

        def harms(folder: Path) -> bool:
            return path.is_relative_to(folder) or (write.removes and folder.is_relative_to(path))

        if path.is_relative_to(self.state):
            raise _work_log()
        # A scratch file beside the worktrees is harmless; a pattern there may match them.
        beside = re.match(rf"{re.escape(str(self.worktrees))}/({OWN_PREFIX}|[^/]*[*?[])", str(path))
        if beside or (write.removes and self.worktrees.is_relative_to(path)):
            raise Error(
                "other_worktree",
                f"Changing {path} would touch worktrees other than this task's.",
                f"Work in {self.worktree}; `agents-shim sync` brings in what others have landed.",
            )
        if harms(self.checkout) or harms(self.state.parent):
            shared = path.is_relative_to(self.state.parent) or not path.is_relative_to(
                self.checkout
            )
            own = self.worktree / ("" if shared else path.relative_to(self.checkout))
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
        elif name == "coordinatord" and self._is_ours(command.path("")):
            self._check_decision(Arguments(words))
        elif name == "sqlite3" and _CHANGING_SQL.search(" ".join([*words, command.stdin])):
            files = filter(None, (_real(command.path(word)) for word in words))
            if any(file.is_relative_to(self.state) and os.path.isfile(file) for file in files):
                raise _work_log()

    def _check_decision(self, given: Arguments) -> None:
        verb = "".join(given.operands[:1])
        decides = verb in _DECISIONS.split() or given.has("--release")
        if (
            decides
            and not given.has("-h --help --dry-run")
            and given.operands != ["cancel", self.task]
        ):
            raise Error(
                "operator_only",
                f"`coordinatord {verb}` is the operator's decision.",
                "Tell the operator what you need and why.",
            )

    def _check_git(self, command: ShellCommand) -> None:
        front = Arguments(command.words[1:], _GIT_OPTIONS, mixed=False)
        verb, *words = front.operands or [""]
        if front.has("-h --help") or words[:1] in (["-h"], ["--help"]):
            return
        command = programs.moved(command, front.values("-C"))

        def named(option: str, variable: str) -> str:
            return command.path([command.variables.get(variable, ""), *front.values(option)][-1])

        repository, tree = named("--git-dir", "GIT_DIR"), named("--work-tree", "GIT_WORK_TREE")
        for write in _named_by_git(verb, words):
            self.check_write(write._replace(path=command.path(write.path)))
        if _changes_worktree(verb, Arguments(words, "-m -F -e")):
            self.check_write(Write(tree))
            self.check_write(Write(repository))
        is_ours = self._is_ours(repository)
        check_settings(verb, words, is_ours)
        if not is_ours:
            return
        if verb in ("push", "send-pack"):
            raise Error("push", "Tasks do not push; the queue does, once the gates pass.", LAND)
        if verb == "stash" and _uses_stack(Arguments(words, "-m --message").operands):
            raise Error(
                "stash",
                "All worktrees share one stash, so agents pop each other's changes.",
                _SET_ASIDE,
            )
        if {self.branch, f"refs/heads/{self.branch}"} & {*_branches_taken(verb, words)}:
            raise Error(
                "target_branch",
                f"All worktrees share the branch {self.branch}, and tasks neither use nor move it.",
                f"Stay on this task's branch; `agents-shim sync` merges the target in. {LAND}",
            )

    def _is_ours(self, folder: str) -> bool:
        """Whether git would find this repository there, and not a submodule or a scratch one."""
        if not (path := _real(folder)) or not os.path.isdir(path):
            return False
        for each in (path, *path.parents):
            if each == self.state.parent:
                return "modules" not in path.relative_to(each).parts
            if os.path.isfile(each / ".git") or os.path.isdir(each / ".git"):
                return Place(str(each)).state == str(self.state)
        return False


def _real(path: str, follow: bool = True) -> Path | None:
    if path.startswith(UNKNOWN):
        return None
    path = path.replace(UNKNOWN, "?")
    folder, name = os.path.split(path)
    if follow or name in ("", ".", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(folder), name)


def _work_log() -> Error:
    return Error(
        "work_log",
        "Only the daemon writes the work log and the rest of its state.",
        'Add to the log with `agents-shim evidence "TEXT" --source FILE:LINE`.',
    )


def _named_by_git(verb: str, words: list[str]) -> list[Write]:
    if verb == "config":
        return [Write(path) for path in config_file_written(words)]
    operands = Arguments(words, "-b -B --branch --depth --origin -o --reference -c").operands
    if verb == "worktree" and operands[:1] in (["add"], ["move"], ["remove"]):
        return [Write(path) for path in operands[1 : 3 if operands[0] == "move" else 2]]
    return [Write(path) for path in operands[1:2]] if verb == "clone" else []


def _changes_worktree(verb: str, given: Arguments) -> bool:
    looks = given.has("--dry-run --check") or (verb == "apply" and given.has("--stat --numstat"))
    looks = looks or (verb in ("add", "clean", "mv", "rm") and given.has("-n"))
    looks = looks or given.operands in (["list"], ["log"])
    return verb in _CHANGE_A_WORKTREE.split() and not looks


def _uses_stack(operands: list[str]) -> bool:
    if operands[:1] == ["apply"] and len(operands) > 1:
        return bool(re.fullmatch(r"\d{1,3}|(refs/)?stash(@.*)?", operands[1]))
    return operands[:1] not in (["list"], ["show"], ["create"])


def _branches_taken(verb: str, words: list[str]) -> list[str]:
    """List the branches that a command would move, delete or switch to."""
    if verb in ("checkout", "switch"):
        given = Arguments(words, creating := "-b -B -c -C --create --force-create --orphan")
        switches = len(given.operands) == 1 and not given.has("-d --detach -p --patch")
        return given.values(creating) or given.operands * (switches and "--" not in words)
    given = Arguments(words, "-m" if verb == "update-ref" else "")
    operands = given.operands
    if verb == "branch" and given.has("-d -D --delete -m -M --move"):
        return operands
    if verb == "update-ref" or (verb == "branch" and given.has("-f --force")):
        return operands[:1]
    # Only from this repository: to follow the remote's branch with the local one harms nobody.
    if verb == "fetch" and operands[:1] == ["."]:
        return [refspec.partition(":")[2] for refspec in operands]
    return []
