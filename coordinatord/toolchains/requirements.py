"""Finds what pip must install for a project's tests, from its manifests, tox.ini and CI."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from coordinatord.toolchains.base import Project, Words
from coordinatord.toolchains.django import uses_own_test_runner
from coordinatord.toolchains.python import names_for_tests, pytest_command

_REQUIREMENTS_FILE = re.compile(
    r"(?:requirements[-_/](\w+)|(\w+)[-_/]requirements)\.txt|requirements\.txt"
)
_OWN_PACKAGE = re.compile(r"\./?(?:\[([\w, -]+)\])?")
_PACKAGE = re.compile(r"([A-Za-z][\w.-]*)(\[[\w,-]+\])?([=<>~!]=?[\w.*,=<>!]+)?")
# CI installs these to manage environments or to upload. No gate needs them.
_NOT_NEEDED = re.compile(
    r"pip|wheel|setuptools|build|twine|uv|poetry|pipenv|hatch|pdm|flit|virtualenv"
    r"|[tn]ox([-_].*)?|codecov|(python-)?coveralls"
)
_FLAGS = ("-U", "--upgrade", "-q", "--quiet", "--user", "--system", "--no-cache-dir", "--pre")


def pip_arguments(project: Project, in_ci: Sequence[Words]) -> list[str]:
    """Return the arguments of `pip install`, or none if the project declares no dependencies."""
    extras = names_for_tests(_extras(project))
    groups = names_for_tests(project.table("pyproject.toml", "dependency-groups"))
    files, packages = _usual_files(project), []
    for words in (*_installs(in_ci), *([_tox_arguments(project)] if in_ci else [])):
        for option, word in pairwise(["", *(word for word in words if word not in _FLAGS)]):
            if option in ("-r", "--requirement"):
                files += [word] if word in project.files else []
            elif option == "--group":
                groups.append(word)
            elif own := _OWN_PACKAGE.fullmatch(word):
                extras += re.findall(r"[\w-]+", own[1] or "")
            elif (named := _PACKAGE.fullmatch(word)) and not option.startswith("-"):
                packages += [] if _NOT_NEEDED.fullmatch(named[1].lower()) else [word]
    arguments = [word for file in dict.fromkeys(files) for word in ("-r", file)]
    if _is_package(project):
        arguments += ["-e", f".[{','.join(dict.fromkeys(extras))}]" if extras else "."]
    arguments += [word for group in dict.fromkeys(groups) for word in ("--group", group)]
    if arguments and pytest_command(project) and not uses_own_test_runner(project):
        packages.append("pytest")
    return [*arguments, *dict.fromkeys(packages)]


def _is_package(project: Project) -> bool:
    tables = (project.table("pyproject.toml", name) for name in ("project", "build-system"))
    return "setup.py" in project.files or any(tables)


def _extras(project: Project) -> dict[str, object]:
    section = _ini(project, "setup.cfg", "options.extras_require")
    in_script = re.findall(r"""["'](\w+)["']\s*:""", project.text("setup.py"))
    declared = project.table("pyproject.toml", "project", "optional-dependencies")
    return {**dict.fromkeys(in_script), **section, **declared}


def _usual_files(project: Project) -> list[str]:
    found = filter(None, map(_REQUIREMENTS_FILE.fullmatch, sorted(project.files)))
    by_purpose = {each[1] or each[2] or "base": each[0] for each in found}
    purposes = ["base", *(names_for_tests(by_purpose) or ["local"])]
    return [by_purpose[purpose] for purpose in purposes if purpose in by_purpose]


def _installs(commands: Sequence[Words]) -> Iterator[Words]:
    """Yield the arguments of each `pip install`."""
    for words in commands:
        for position, (program, verb) in enumerate(pairwise(words)):
            if re.fullmatch(r"pip[\d.]*", program) and verb == "install":
                yield words[position + 2 :]


def _tox_arguments(project: Project) -> list[str]:
    """Return what tox installs in every environment, as arguments of `pip install`."""
    section, arguments = _ini(project, "tox.ini", "testenv"), []
    for line in section.get("deps", "").replace("{toxinidir}/", "").splitlines():
        if line.startswith("-r"):
            arguments += ["-r", line[2:].strip()]
        else:
            arguments.append(line.partition("#")[0].replace(" ", ""))
    extras = [line for line in section.get("extras", "").splitlines() if ":" not in line]
    return [*arguments, *(f".[{line}]" for line in extras)]


def _ini(project: Project, name: str, section: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(project.text(name))
    return dict(parser[section]) if parser.has_section(section) else {}
