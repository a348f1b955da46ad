"""Finds the names and keys that a file defines, to notice one that both sides added."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator

from coordinatord.landing.candidates.resolve.hunks import lines_of
from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.outline import outline, parent_texts
from coordinatord.landing.candidates.resolve.syntax import python_tree
from coordinatord.landing.candidates.resolve.versions import Versions

Name = tuple[str, ...]
"""The enclosing scopes, then the name."""

# A name comes early in its line, and the patterns below are slow on very long ones.
_LINE_START = 240
_MODIFIERS = (
    r"(?:(?:export|default|declare|pub(?:\([^)]*\))?|public|private|protected|internal|static"
    r"|final|abstract|async|unsafe|extern|inline|override|open|data|sealed|readonly|local) +)*"
)
_KEYWORDS = (
    r"(?:def|class|function\*?|(?:const )?fn|func|fun|struct|enum|union|trait|interface|type"
    r"|record|object|mod|module|macro_rules!|const|static|let|var|val|message|alias|# *define)"
)
_NOT_A_NAME = r"(?!(?:if|else|for|while|switch|catch|return|await|new|throw|try|do|with|go)\b)"
_KEY = r"""["']?([\w$@./*-]+)["']?"""
# In each pattern, the groups together are the name. The first pattern that matches is used.
_SOURCE = (
    r"func \((?:\w+ )?\*?(\w+)[^)]*\) (\w+)",  # A Go method.
    r"impl(?:<.*?>)? (.+ for [^{]+)",
    _MODIFIERS + _KEYWORDS + r" +(?:mut +)?([\w$.]+[?!]?)",
    r"""(?:it|test|describe|context|@test|t\.Run)(?:\.\w+)?[( ]\s*["'`](.+?)["'`](?:[,) ]|$)""",
    r"TEST\w*\((\w+), *(\w+)",
    r"case +(.+?) *:",
    r"(?i:create (?:table|view|index|function)(?: if not exists)?) (\S+)",
    r"""gem ["']([\w-]+)""",
    r"(.+?) +=> ",  # An arm of a match, or a key in Ruby and PHP.
    _MODIFIERS + _NOT_A_NAME + _KEY + r" *(?::(?!:)|\??=(?!=))",  # A key, field or assignment.
    _NOT_A_NAME + r"(?:[\w<>\[\],.:*&?]+ +)+[*&]*([\w:]+) *(?:\(|=(?!=)|;)",  # As in C and Java.
    _NOT_A_NAME + r"([\w$]+) *\([^()]*\)(?::[^{]+)? *\{",  # A JavaScript method, a shell function.
    r"([A-Z]\w*)(?:\(.*\))?,$",  # A member of an enum.
)
_PATTERNS = {
    Language.PYTHON: _SOURCE,
    Language.OTHER: _SOURCE,
    Language.YAML: (r"- +(?:name|id): *(.+)", r"""(?!- |#)["']?(.+?)["']? *:(?: |$)"""),
    Language.INI: (r"(\[.+\])", r"(?:export +)?([^#;=:]+?) *[=:]"),
    Language.XML: (r"""<([\w:.-]+) [^>]*?\b(?:id|name|key|Include)=["'](.+?)["']""",),
    Language.DEPENDENCIES: (r"(?:(replace|exclude) |require )?(\w[\w./-]*)(?![^(]*\($)",),
    Language.PROSE: (r"(\[[^\]]+\]):", r"\.\. (_[^:]+|\|[^|]+\||\[[^\]#*]+\])"),
}
_COMPILED = {language: list(map(re.compile, each)) for language, each in _PATTERNS.items()}
_IMPORTED = re.compile(r"(?:import (?:type )?(.+) from |(?:pub )?use [\w:]+::(.+);)")
_UNPACKED = re.compile(r"(?:export )?(?:const|let|var) [{\[](.+?)[}\]] *=")
_RELEASE = re.compile(r"(?i)\W*(?:version |release |v)?(\d+(?:\.\d+)+[\w.-]*)")


def clash(language: Language, texts: Versions[str], merged: str) -> bool:
    """Whether the merge defines a name more often than either side does."""
    sides = (texts.ours, texts.theirs, merged)
    trees = [python_tree(text) for text in sides] if language is Language.PYTHON else [None]
    if all(trees):
        ours, theirs, both = (Counter(_python_names(tree, ())) for tree in trees if tree)
    else:
        ours, theirs, both = (Counter(_matched_names(language, text)) for text in sides)
    return any(count > max(ours[name], theirs[name], 1) for name, count in both.items())


def _matched_names(language: Language, text: str) -> Iterator[Name]:
    lines = outline(language, lines_of(text))
    for position, line in enumerate(lines):
        start = line.text.strip()[:_LINE_START]
        if language is Language.PROSE and line.is_heading:
            release = _RELEASE.match(start)
            yield (*parent_texts(lines, position), release[1] if release else start.lower())
            continue
        names = _names_in_line(language, start)
        if language in (Language.PROSE, Language.DEPENDENCIES):
            yield from ((name.lower().replace("_", "-"),) for name in names)
        elif names:
            # Blocks that open alike, such as the items of a list, are told apart by position.
            scope = parent_texts(lines, position)
            for parent in line.parents:
                if _is_anonymous(language, lines[parent].text.strip()):
                    scope += (f"line {parent}",)
            yield from ((*scope, name) for name in names)


def _is_anonymous(language: Language, opening: str) -> bool:
    return opening in ("{", "-") or (language is Language.YAML and opening.startswith("- "))


def _names_in_line(language: Language, line: str) -> list[str]:
    if language is Language.OTHER and (imported := _IMPORTED.match(line)):
        items = (imported[1] or imported[2]).split(",")
        return [words[-1] for item in items if (words := re.findall(r"[\w$]+", item))]
    if language is Language.OTHER and (unpacked := _UNPACKED.match(line)):
        return re.findall(r"([\w$]+) *(?:,|$)", unpacked[1].strip())
    for pattern in _COMPILED[language]:
        if found := pattern.match(line):
            return [" ".join(filter(None, found.groups()))]
    return []


def _python_names(node: ast.AST, scope: Name) -> Iterator[Name]:
    for child in ast.iter_child_nodes(node):
        inner = scope
        match child:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                inner = (*scope, child.name)
                yield inner
            case ast.alias(name=name, asname=alias) if name != "*":
                yield (*scope, alias or name)
            case ast.Assign(targets=targets):
                for target in targets:
                    each = target.elts if isinstance(target, ast.Tuple) else [target]
                    yield from ((*scope, ast.unparse(name)) for name in each)
                inner = (*scope, ast.unparse(targets[0]))
            case ast.AnnAssign(target=target):
                inner = (*scope, ast.unparse(target))
                yield inner
            case ast.match_case(pattern=pattern, guard=None):
                inner = (*scope, f"case {ast.unparse(pattern)}")
                yield inner
            # A key may recur in other dictionaries, so only a repeat within one counts.
            case ast.Dict(keys=keys):
                yield from _repeats(scope, [ast.unparse(key) for key in keys if key])
            case ast.Call(keywords=keywords):
                yield from _repeats(scope, [each.arg for each in keywords if each.arg])
            case ast.arguments():
                yield from _repeats(scope, [each.arg for each in child.args + child.kwonlyargs])
        yield from _python_names(child, inner)


def _repeats(scope: Name, keys: list[str]) -> Iterator[Name]:
    for key, count in Counter(keys).items():
        if count > 1:
            yield from [(*scope, "key", key)] * count
