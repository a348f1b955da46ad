"""Reads a bash script, without running it, into the commands that it may run.

It follows quotes, here-documents, substitutions, plain variables and `cd`. What only running could
tell becomes UNKNOWN. A malformed script is read as far as it makes sense.

bashlex and tree-sitter-bash both stumble over here-documents, where agents put most of their prose.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

UNKNOWN = "\0"
MAX_VARIABLES = 200
MAX_VALUE_CHARACTERS = 1024
# Where the value of an unquoted variable falls into several words.
_SPLIT = "\1"
_END = r"(?![^\s;&|()<>])"
_BLANKS = r"(?:[ \t]|\\\n)*(?:#.*)?"
_REDIRECTION = r"(?:\d*|&)(<<<|<<-?|<[&>]|>[>|&]|[<>](?!\())"
_CLOSERS = rf"\)|;;&?|;&|(?:\}}|fi|else|elif|done|esac){_END}"
_KNOWN_OUTPUT = (["pwd"], ["git", "rev-parse", "--show-toplevel"])
_DECLARERS = ("export", "local", "declare", "readonly", "typeset")
_ESCAPES = {"n": "\n", "t": "\t"}
Variables = Mapping[str, str]


class TooIntricate(Exception):
    pass


@dataclass
class ShellCommand:
    variables: Variables
    words: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """The files that its output is redirected to."""
    stdin: str = ""
    """Its here-document or here-string."""

    def path(self, word: str) -> str:
        """Return the absolute path that a word names here, or one that starts with UNKNOWN."""
        return word if word.startswith(UNKNOWN) else os.path.join(self.variables["PWD"], word)


class Reader:
    def __init__(self, text: str, variables: Variables, steps: Iterator[int]) -> None:
        """`variables` has at least PWD. Reading draws on `steps`, and gives up when they end."""
        self._text, self._at, self._variables, self._steps = text, 0, variables, steps
        self._documents: list[tuple[ShellCommand, str, bool, bool]] = []
        self._commands: list[ShellCommand] = []
        self._substitutions = 0

    def read(self) -> list[ShellCommand]:
        while self._at < len(self._text):
            self._list()
        return self._commands

    def _take(self, pattern: str) -> re.Match[str] | None:
        if next(self._steps, None) is None:
            raise TooIntricate
        if found := re.compile(pattern).match(self._text, self._at):
            self._at = found.end()
        return found

    def _token(self, pattern: str) -> re.Match[str] | None:
        self._take(_BLANKS)
        return self._take(pattern)

    # Commands

    def _list(self) -> str:
        """Read commands up to whatever closes them, and return that."""
        while True:
            self._line_breaks()
            if closer := self._token(rf"{_CLOSERS}|\Z"):
                return closer[0]
            before, began = self._variables, self._at
            self._pipeline()
            while operator := self._token(r"&&|\|\|"):
                self._line_breaks()
                self._perhaps(self._pipeline) if operator[0] == "||" else self._pipeline()
            if self._take("&"):
                self._variables = before
            elif not self._take(";(?![;&])") and self._at == began:
                self._at += 1

    def _pipeline(self) -> None:
        before = self._variables
        self._command()
        while self._token(r"\|(?!\|)&?"):
            self._variables = before
            self._line_breaks()
            self._apart(self._command)

    def _apart(self, read: Callable[[], object]) -> None:
        """Read what runs in a subshell."""
        before = self._variables
        read()
        self._variables = before

    def _perhaps(self, read: Callable[[], object]) -> None:
        """Read what may or may not run: whatever it changes is unknown afterwards."""
        before = self._variables
        read()
        self._variables = {
            k: v if before.get(k) == v else UNKNOWN for k, v in self._variables.items()
        }

    def _command(self) -> None:
        while self._token(rf"(?:!|time(?: -p)?|then|do){_END}"):
            self._line_breaks()
        command = ShellCommand(self._variables)
        if self._take(r"\(\("):
            self._arithmetic()
        elif self._take(r"\("):
            self._apart(self._list)
        elif self._take(rf"\{{{_END}"):
            self._list()
        elif self._take(rf"\[\[{_END}"):
            while not self._token(rf"\]\]{_END}|\Z"):
                self._take(r"[\s;&|()<>]") or self._word()
        elif self._take(rf"if{_END}"):
            self._perhaps(self._branches)
        elif self._take(rf"(?:while|until){_END}"):
            self._perhaps(self._list)
        elif loop := self._take(r"(?:for|select)(?:[ \t]+(\w+)|[ \t]*(?=\())"):
            self._arithmetic() if self._token(r"\(\(") else self._words()
            self._set({loop[1]: UNKNOWN} if loop[1] else {})
            self._perhaps(self._list)
        elif self._take(rf"case{_END}"):
            self._perhaps(self._cases)
        elif self._take(r"function[ \t]+[\w:.-]+(?:[ \t]*\(\))?|[\w:.-]+[ \t]*\([ \t]*\)"):
            self._line_breaks()
            return self._perhaps(self._command)
        return self._simple(command)

    def _branches(self) -> None:
        before = self._variables
        while self._list() in ("else", "elif"):
            self._variables = {**self._variables, **before}

    def _cases(self) -> None:
        self._token("") and self._word()
        self._line_breaks()
        self._token("in")
        closer, before = ";;", self._variables
        while closer.startswith(";"):
            self._line_breaks()
            if self._token(rf"esac{_END}"):
                return
            while not self._token(r"\)|\Z"):
                self._take(r"[\s;&|(<>]") or self._word()
            self._variables = {**self._variables, **before}
            closer = self._list()

    def _simple(self, command: ShellCommand) -> None:
        """Read assignments, words and redirections; after a compound command, only the last."""
        assigned = {}
        while True:
            if redirection := self._token(_REDIRECTION):
                self._redirect(command, redirection[1])
            elif not command.words and self._sees(_CLOSERS):
                break
            elif (not command.words or command.words[0] in _DECLARERS) and (
                name := self._take(r"([A-Za-z_]\w*)(\+?)=")
            ):
                value = self._array() if self._take(r"\(") else self._word() or ""
                assigned[name[1]] = UNKNOWN if name[2] else value.replace(_SPLIT, " ")
            elif (word := self._word()) is not None:
                command.words += filter(None, word.split(_SPLIT)) if _SPLIT in word else [word]
            else:
                break
        if command.words or command.writes:
            self._commands.append(command)
        if not command.words or command.words[0] in _DECLARERS:
            self._set(assigned)
        else:
            self._set(_effect(command))
            command.variables = {**command.variables, **assigned}

    def _sees(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self._text, self._at))

    def _set(self, changes: Variables) -> None:
        short = {k: v if len(v) <= MAX_VALUE_CHARACTERS else UNKNOWN for k, v in changes.items()}
        self._variables = {**self._variables, **short}
        if len(self._variables) > MAX_VARIABLES:
            raise TooIntricate

    def _redirect(self, command: ShellCommand, operator: str) -> None:
        self._take(_BLANKS)
        if operator in ("<<", "<<-"):
            mark = self._take(r"""(?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>])*""")
            assert mark
            plain = re.sub(r"""['"\\]""", "", mark[0])
            self._documents.append((command, plain, plain == mark[0], operator == "<<-"))
            return
        word = (self._word() or "").replace(_SPLIT, " ")
        if operator == "<<<":
            command.stdin = word
        elif (
            ">" in operator and word and not (operator == ">&" and word.strip("-0123456789") == "")
        ):
            command.writes.append(word)

    def _line_breaks(self) -> None:
        """Pass line ends, and the here-documents that begin after the first."""
        while self._token(r"\n"):
            for command, mark, expands, indented in self._documents:
                tabs, bracket = r"\t*" * indented, r"|(?=\))" * bool(self._substitutions)
                ending = re.compile(rf"(?m)^{tabs}{re.escape(mark)}(?:${bracket})|\Z")
                end = ending.search(self._text, self._at)
                assert end
                command.stdin, self._at = self._text[self._at : end.start()], end.end()
                if expands:
                    body = self._inner(command.stdin)
                    command.stdin = body._quoted("")
                self._take(r"\n")
            self._documents = []

    def _inner(self, text: str) -> Reader:
        reader = Reader(text, self._variables, self._steps)
        reader._commands = self._commands
        return reader

    # Words

    def _words(self) -> None:
        while self._token("") and self._word() is not None:
            pass

    def _array(self) -> str:
        while not self._token(r"\)|\Z"):
            self._take(r"[\s;&|(<>]") or self._word()
        return UNKNOWN

    def _word(self) -> str | None:
        """Read one word, as the command would receive it; None if there is none here."""
        began = self._at
        parts = [self._variables.get("HOME", UNKNOWN)] if self._take(rf"~(?:(?=/)|{_END})") else []
        while True:
            if found := self._take(r"""[^ \t\n;&|()<>'"\\$`]+|'([^']*)'?|\\\n()|\\(.?)"""):
                parts.append(found[found.lastindex or 0])
            elif found := self._take(r"(?s)\$'((?:[^'\\]|\\.)*)'?"):
                parts.append(re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), found[1]))
            elif self._take(r'\$?"'):
                parts.append(self._quoted('"'))
            elif self._take(r"[<>]\("):
                parts.append(self._substitution())
            elif self._at > began and self._take(r"(?<=[?*+@!])\([^()]*\)"):
                parts.append("*")
            elif (value := self._expansion()) is not None:
                parts.append(re.sub(r"\s+|\A\Z", _SPLIT, value) if value or not parts else "")
            else:
                return "".join(parts) if self._at > began else None

    def _quoted(self, quote: str) -> str:
        """Read up to the closing double quote, or without one, a whole here-document."""
        parts = []
        while not self._take(rf"{quote}|\Z" if quote else r"\Z"):
            found = self._take(rf"[^\\$`{quote}]+|\\\n()|\\([\\$`{quote}])|\\")
            parts.append(
                found[found.lastindex or 0] if found else self._expansion(quoted=True) or ""
            )
        return "".join(parts)

    def _expansion(self, quoted: bool = False) -> str | None:
        if found := self._take(r"\$\{(\w+)\}|\$([A-Za-z_]\w*|[\d@*#?$!-])"):
            return self._variables.get(found[1] or found[2], UNKNOWN)
        if self._take(r"\$\(\("):
            return self._arithmetic()
        if self._take(r"\$\("):
            return self._substitution()
        if self._take(r"\$\{"):
            literal = r"""(?s)[^}"'\\$`]+|\\.?|'""" + ("" if quoted else "[^']*'?")
            while not self._take(r"\}|\Z"):
                if not self._take(literal):
                    self._quoted('"') if self._take('"') else self._expansion(quoted)
            return UNKNOWN
        if found := self._take(r"(?s)`((?:[^`\\]|\\.)*)`?"):
            self._inner(re.sub(r"\\([\\$`])", r"\1", found[1])).read()
            return UNKNOWN
        return "$" if self._take(r"\$") else None

    def _substitution(self) -> str:
        outer, self._documents, known = self._documents, [], len(self._commands)
        self._substitutions += 1
        self._apart(self._list)
        self._substitutions -= 1
        self._documents = outer
        # Either names a folder of the same worktree, which is all that the rules ask.
        if len(ran := self._commands[known:]) == 1 and ran[0].words in _KNOWN_OUTPUT:
            return ran[0].variables["PWD"]
        return UNKNOWN

    def _arithmetic(self) -> str:
        depth = 2
        while depth and self._at < len(self._text):
            if found := self._take(r"[^()$`]+|[()]"):
                depth += {"(": 1, ")": -1}.get(found[0], 0)
            else:
                self._expansion()
        return UNKNOWN


def _effect(command: ShellCommand) -> Variables:
    """Return what a builtin changes in the shell that runs it."""
    name, known = command.words[0], command.variables
    operands = [word for word in command.words[1:] if word == "-" or not word.startswith("-")]
    if name in ("read", "unset"):
        return dict.fromkeys(operands, UNKNOWN)
    if name not in ("cd", "pushd", "popd"):
        return {}
    # Folders to return to, under a name that no variable can have.
    stack = known.get("pushed folders", "")
    to = operands[0] if operands else known.get("HOME", UNKNOWN)
    if name == "popd":
        stack, _, to = stack.rpartition(_SPLIT)
    elif name == "pushd":
        stack += _SPLIT + known["PWD"]
    folder = command.path(known.get("OLDPWD", UNKNOWN) if to == "-" else to)
    folder = folder if UNKNOWN in folder else os.path.normpath(folder)
    return {"PWD": folder, "OLDPWD": known["PWD"], "pushed folders": stack}
