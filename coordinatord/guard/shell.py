"""Parses a bash script, without running it, into the commands that it may run.

The parser follows quotes, here-documents, substitutions, simple variables and `cd`. A value that is
known only at run time becomes UNKNOWN. A malformed script is parsed as far as possible.

bashlex and tree-sitter-bash are not used because both misread some here-documents, and agents write
most of their prose in here-documents.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

UNKNOWN = "\0"
MAX_VARIABLES = 200
MAX_VALUE_CHARACTERS = 1024
# Marks where bash would split an unquoted variable's value into separate words.
_SPLIT = "\1"
_WORD_END = r"(?![^\s;&|()<>])"
_BLANKS = r"(?:[ \t]|\\\n)*(?:#.*)?"
_REDIRECTION = r"(?:\d*|&)(<<<|<<-?|<[&>]|>[>|&]|[<>](?!\())"
_CLOSERS = rf"\)|;;&?|;&|(?:\}}|fi|else|elif|done|esac){_WORD_END}"
_PRINTS_WORKTREE_FOLDER = (["pwd"], ["git", "rev-parse", "--show-toplevel"])
_DECLARATION_BUILTINS = ("export", "local", "declare", "readonly", "typeset")
_ESCAPES = {"n": "\n", "t": "\t"}
Variables = Mapping[str, str]


class TooIntricate(Exception):
    """The script exceeds the limit on parsing steps or on variables."""


@dataclass
class ShellCommand:
    """One simple command, with its expanded words and the variables that it would see."""

    variables: Variables
    words: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """The files that its output is redirected to."""
    stdin: str = ""
    """Its here-document or here-string."""

    def path(self, word: str) -> str:
        """Resolve a word against the command's folder. An unknown path starts with UNKNOWN."""
        return word if word.startswith(UNKNOWN) else os.path.join(self.variables["PWD"], word)


class Reader:
    """A recursive-descent parser. It owns the position, the variables and the commands found."""

    def __init__(self, text: str, variables: Variables, steps: Iterator[int]) -> None:
        """`variables` must include PWD. Each parsing step consumes one item of `steps`."""
        self._text = text
        self._position = 0
        self._variables = variables
        self._steps = steps
        # Each entry: the command, the delimiter, whether to expand, and whether tabs may indent.
        self._pending_heredocs: list[tuple[ShellCommand, str, bool, bool]] = []
        self._commands: list[ShellCommand] = []
        self._substitution_depth = 0

    def read(self) -> list[ShellCommand]:
        while self._position < len(self._text):
            self._command_list()
        return self._commands

    def _take(self, pattern: str) -> re.Match[str] | None:
        """Consume the pattern if it matches at the current position."""
        if next(self._steps, None) is None:
            raise TooIntricate
        if found := re.compile(pattern).match(self._text, self._position):
            self._position = found.end()
        return found

    def _token(self, pattern: str) -> re.Match[str] | None:
        """Skip blanks and comments, then consume the pattern if it matches."""
        self._take(_BLANKS)
        return self._take(pattern)

    # Commands

    def _command_list(self) -> str:
        """Read commands up to a closing token such as `)` or `fi`, and return that token."""
        while True:
            self._line_breaks()
            if closer := self._token(rf"{_CLOSERS}|\Z"):
                return closer[0]
            before, began = self._variables, self._position
            self._pipeline()
            while operator := self._token(r"&&|\|\|"):
                self._line_breaks()
                if operator[0] == "||":
                    self._conditionally(self._pipeline)
                else:
                    self._pipeline()
            if self._take("&"):
                self._variables = before
            elif not self._take(";(?![;&])") and self._position == began:
                self._position += 1  # Skip a character that cannot be parsed.

    def _pipeline(self) -> None:
        before = self._variables
        self._command()
        while self._token(r"\|(?!\|)&?"):
            self._variables = before
            self._line_breaks()
            self._in_subshell(self._command)

    def _in_subshell(self, read: Callable[[], object]) -> None:
        """Read code that runs in a subshell, and discard its changes to variables."""
        before = self._variables
        read()
        self._variables = before

    def _conditionally(self, read: Callable[[], object]) -> None:
        """Read code that may or may not run. Any variable that it changes becomes UNKNOWN."""
        before = self._variables
        read()
        self._variables = {
            name: value if before.get(name) == value else UNKNOWN
            for name, value in self._variables.items()
        }

    def _command(self) -> None:
        while self._token(rf"(?:!|time(?: -p)?|then|do){_WORD_END}"):
            self._line_breaks()
        command = ShellCommand(self._variables)
        if self._take(r"\(\("):
            self._arithmetic()
        elif self._take(r"\("):
            self._in_subshell(self._command_list)
        elif self._take(rf"\{{{_WORD_END}"):
            self._command_list()
        elif self._take(rf"\[\[{_WORD_END}"):
            while not self._token(rf"\]\]{_WORD_END}|\Z"):
                if not self._take(r"[\s;&|()<>]"):
                    self._word()
        elif self._take(rf"if{_WORD_END}"):
            self._conditionally(self._if_branches)
        elif self._take(rf"(?:while|until){_WORD_END}"):
            self._conditionally(self._command_list)
        elif loop := self._take(r"(?:for|select)(?:[ \t]+(\w+)|[ \t]*(?=\())"):
            if self._token(r"\(\("):
                self._arithmetic()
            else:
                self._skip_words()
            self._set_variables({loop[1]: UNKNOWN} if loop[1] else {})
            self._conditionally(self._command_list)
        elif self._take(rf"case{_WORD_END}"):
            self._conditionally(self._case_branches)
        elif self._take(r"function[ \t]+[\w:.-]+(?:[ \t]*\(\))?|[\w:.-]+[ \t]*\([ \t]*\)"):
            self._line_breaks()
            return self._conditionally(self._command)
        return self._simple_command(command)

    def _if_branches(self) -> None:
        before = self._variables
        while self._command_list() in ("else", "elif"):
            self._variables = {**self._variables, **before}

    def _case_branches(self) -> None:
        self._token("")  # Skip blanks.
        self._word()
        self._line_breaks()
        self._token("in")
        closer, before = ";;", self._variables
        while closer.startswith(";"):
            self._line_breaks()
            if self._token(rf"esac{_WORD_END}"):
                return
            while not self._token(r"\)|\Z"):
                if not self._take(r"[\s;&|(<>]"):
                    self._word()
            self._variables = {**self._variables, **before}
            closer = self._command_list()

    def _simple_command(self, command: ShellCommand) -> None:
        """Read assignments, words and redirections. Only redirections follow a compound command."""
        assigned = {}
        while True:
            if redirection := self._token(_REDIRECTION):
                self._redirect(command, redirection[1])
            elif not command.words and self._peek(_CLOSERS):
                break
            elif (not command.words or command.words[0] in _DECLARATION_BUILTINS) and (
                name := self._take(r"([A-Za-z_]\w*)(\+?)=")
            ):
                value = self._array() if self._take(r"\(") else self._word() or ""
                variable, appends = name.groups()
                assigned[variable] = UNKNOWN if appends else value.replace(_SPLIT, " ")
            elif (word := self._word()) is not None:
                command.words += filter(None, word.split(_SPLIT)) if _SPLIT in word else [word]
            else:
                break
        if command.words or command.writes:
            self._commands.append(command)
        if not command.words or command.words[0] in _DECLARATION_BUILTINS:
            self._set_variables(assigned)
        else:
            self._set_variables(_builtin_effect(command))
            command.variables = {**command.variables, **assigned}

    def _peek(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self._text, self._position))

    def _set_variables(self, changes: Variables) -> None:
        short = {
            name: value if len(value) <= MAX_VALUE_CHARACTERS else UNKNOWN
            for name, value in changes.items()
        }
        self._variables = {**self._variables, **short}
        if len(self._variables) > MAX_VARIABLES:
            raise TooIntricate

    def _redirect(self, command: ShellCommand, operator: str) -> None:
        self._take(_BLANKS)
        if operator in ("<<", "<<-"):
            delimiter = self._take(r"""(?:'[^']*'|"[^"]*"|\\.|[^\s;&|()<>])*""")
            assert delimiter
            unquoted = re.sub(r"""['"\\]""", "", delimiter[0])
            # Quoting any part of the delimiter turns off expansion in the body.
            expands = unquoted == delimiter[0]
            self._pending_heredocs.append((command, unquoted, expands, operator == "<<-"))
            return
        word = (self._word() or "").replace(_SPLIT, " ")
        is_descriptor = operator == ">&" and word.strip("-0123456789") == ""
        if operator == "<<<":
            command.stdin = word
        elif ">" in operator and word and not is_descriptor:
            command.writes.append(word)

    def _line_breaks(self) -> None:
        """Skip newlines, and read the bodies of any here-documents that start after them."""
        while self._token(r"\n"):
            for command, delimiter, expands, indented in self._pending_heredocs:
                tabs = r"\t*" if indented else ""
                # Inside $(...), the closing bracket may directly follow the delimiter.
                bracket = r"|(?=\))" if self._substitution_depth else ""
                ending = re.compile(rf"(?m)^{tabs}{re.escape(delimiter)}(?:${bracket})|\Z")
                end = ending.search(self._text, self._position)
                assert end
                command.stdin, self._position = self._text[self._position : end.start()], end.end()
                if expands:
                    body = self._nested_reader(command.stdin)
                    command.stdin = body._quoted("")
                self._take(r"\n")
            self._pending_heredocs = []

    def _nested_reader(self, text: str) -> Reader:
        reader = Reader(text, self._variables, self._steps)
        reader._commands = self._commands
        return reader

    # Words

    def _skip_words(self) -> None:
        while self._token("") and self._word() is not None:
            pass

    def _array(self) -> str:
        while not self._token(r"\)|\Z"):
            if not self._take(r"[\s;&|(<>]"):
                self._word()
        return UNKNOWN

    def _word(self) -> str | None:
        """Read one word, as the command would receive it; None if there is none here."""
        began = self._position
        parts = (
            [self._variables.get("HOME", UNKNOWN)] if self._take(rf"~(?:(?=/)|{_WORD_END})") else []
        )
        while True:
            if found := self._take(r"""[^ \t\n;&|()<>'"\\$`]+|'([^']*)'?|\\\n()|\\(.?)"""):
                parts.append(found[found.lastindex or 0])
            elif found := self._take(r"(?s)\$'((?:[^'\\]|\\.)*)'?"):
                parts.append(
                    re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), found[1])
                )
            elif self._take(r'\$?"'):
                parts.append(self._quoted('"'))
            elif self._take(r"[<>]\("):
                parts.append(self._substitution())
            elif self._position > began and self._take(r"(?<=[?*+@!])\([^()]*\)"):
                parts.append("*")
            elif (value := self._expansion()) is not None:
                parts.append(re.sub(r"\s+|\A\Z", _SPLIT, value) if value or not parts else "")
            else:
                return "".join(parts) if self._position > began else None

    def _quoted(self, quote: str) -> str:
        """Read up to the closing `quote`. If `quote` is empty, read a whole here-document body."""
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
                if self._take(literal):
                    continue
                if self._take('"'):
                    self._quoted('"')
                else:
                    self._expansion(quoted)
            return UNKNOWN
        if found := self._take(r"(?s)`((?:[^`\\]|\\.)*)`?"):
            self._nested_reader(re.sub(r"\\([\\$`])", r"\1", found[1])).read()
            return UNKNOWN
        return "$" if self._take(r"\$") else None

    def _substitution(self) -> str:
        outer_heredocs = self._pending_heredocs
        self._pending_heredocs = []
        commands_before = len(self._commands)
        self._substitution_depth += 1
        self._in_subshell(self._command_list)
        self._substitution_depth -= 1
        self._pending_heredocs = outer_heredocs
        # These commands print a folder in the current worktree. The rules only need to know
        # which worktree that is, so PWD can stand for either output.
        inner = self._commands[commands_before:]
        if len(inner) == 1 and inner[0].words in _PRINTS_WORKTREE_FOLDER:
            return inner[0].variables["PWD"]
        return UNKNOWN

    def _arithmetic(self) -> str:
        depth = 2
        while depth and self._position < len(self._text):
            if found := self._take(r"[^()$`]+|[()]"):
                depth += {"(": 1, ")": -1}.get(found[0], 0)
            else:
                self._expansion()
        return UNKNOWN


def _builtin_effect(command: ShellCommand) -> Variables:
    """Return what a builtin changes in the shell that runs it."""
    name, known = command.words[0], command.variables
    operands = [word for word in command.words[1:] if word == "-" or not word.startswith("-")]
    if name in ("read", "unset"):
        return dict.fromkeys(operands, UNKNOWN)
    if name not in ("cd", "pushd", "popd"):
        return {}
    # The pushd stack is stored as a variable, under a name that no real variable can have.
    stack = known.get("pushed folders", "")
    destination = operands[0] if operands else known.get("HOME", UNKNOWN)
    if name == "popd":
        stack, _, destination = stack.rpartition(_SPLIT)
    elif name == "pushd":
        stack += _SPLIT + known["PWD"]
    folder = command.path(known.get("OLDPWD", UNKNOWN) if destination == "-" else destination)
    folder = folder if UNKNOWN in folder else os.path.normpath(folder)
    return {"PWD": folder, "OLDPWD": known["PWD"], "pushed folders": stack}
