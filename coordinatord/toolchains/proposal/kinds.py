"""Says what a command is for, and whether it is safe to run without being asked.

A step of CI is run only if each of its own commands is known to be a check or to be harmless, and
nothing that those run in their turn is known to reach beyond the checkout.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto

from coordinatord.toolchains.base import Invocation, Words
from coordinatord.toolchains.commands import Reach
from coordinatord.toolchains.proposal.workflows import Obstacle


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile("|".join(names.split()))


_LAUNCHER = re.compile(
    r"(uv|poetry|pdm|pipenv|hatch|pipx) run|uv tool run|uvx|npx|bunx|cross-env|c8|nyc"
    r"|(npm|pnpm|yarn|bundle) (exec|dlx)|coverage run|python[\d.]*"
)
_VALUED_OPTIONS = (
    *("--with", "--group", "--only-group", "--extra", "--python", "-p", "--package", "--from"),
    *("--source", "--include", "--rcfile", "-W", "-X", "--filter", "-F", "--prefix", "-C", "--dir"),
)
_TEST_RUNNERS = _any_of(r"py\.?test unittest jest vitest mocha ava tape? uvu jasmine gotestsum")
_CHECKERS = _any_of(
    "ruff flake8 pylint black isort mypy pyright ty stubtest codespell pre-commit eslint prettier "
    "tsc vue-tsc tsd xo standard biome oxlint stylelint knip markdownlint(-cli2)? shellcheck "
    "prek yamllint gofmt gofumpt goimports golint staticcheck golangci-lint"
)
_RUNS_NAMED_TASK = _any_of(
    r"npm pnpm yarn bun deno make just task go cargo tox nox turbo lerna astro mvn mix gradlew "
    r"manage\.py django-admin django node tsx bash sh poe"
)
_HARMLESS = _any_of(
    r"cd echo printf true set export exit test \[\[? fi done else mkdir cat tee grep sort wc tr ls "
    r"pwd head tail diff \. source \}"
)
_INSTALL = re.compile(
    r"(pip[\d.]*|uv pip|pipx|poetry|npm|pnpm|yarn|bun) (install|i|ci|sync|config|env)\b.*|yarn"
    r"|uv (sync|venv|python)\b.*|venv .*|go (mod download|version|env)\b.*|corepack .*"
)
_TEST_WORDS = _any_of("tests? runtests unit unittests? coverage cov")
_CHECK_WORDS = _any_of(
    "lint(ing)? checks? typecheck types? typing tsc mypy validate verify vet fmt format style "
    "prettier clippy build compile ci makemigrations"
)
_BY_PROGRAM = {
    Obstacle.SHIPS: _any_of(
        "twine gh glab aws gcloud gsutil az kubectl helm terraform pulumi vercel netlify wrangler "
        "fly(ctl)? heroku firebase serverless goreleaser changeset gh-pages ansible.* ssh scp "
        "rsync codecov coveralls goveralls np s3cmd rclone cdk surge chromatic percy sentry-cli"
    ),
    Obstacle.SERVICES: _any_of(
        "docker(-compose)? podman psql createdb dropdb mysql redis-.* mongo.* playwright cypress"
    ),
    Obstacle.NETWORK: _any_of("curl wget sudo apt(-get)? apk brew dnf yum systemctl rustup"),
}
_BY_TASK_NAME = {
    Obstacle.SHIPS: _any_of(
        "(pre|post)?(deploy|publish|release)(ment)? releaser upload push ship prod(uction)? staging"
    ),
    Obstacle.SERVICES: _any_of("e2e browser docker migrate seed db playwright cypress live"),
    Obstacle.UNSTEADY: _any_of("audit security (go)?vuln(check)? outdated bench(marks?)? fuzz"),
}
_INSTALLS_OUTSIDE = re.compile(
    r"(go|cargo|pipx|uv tool|make|pre-commit|prek) install\b.*"
    r"|(npm|pnpm|yarn|pip[\d.]*) .* (-g|--global|--user)\b.*|git config .*--global.*"
    r"|rm .* (~|/|\$\{?HOME).*"
)

# These print what they find, and exit with status 0.
_ONLY_REPORTS = re.compile(
    r"(gofmt|gofumpt|goimports)( -[sel])* -l\b(?!.* -[wd]\b).*|golint (?!.*-set_exit_status).*"
    r"|.* --(exit-zero|issues-exit-code[= ]0)\b.*|(cd|echo|printf) .*|true|exit 0"
)
_IGNORES_FAILURE = re.compile(r"\|\| *(true|:|exit 0|echo\b[^;&|\n]*) *\Z")


class CommandKind(Enum):
    TEST = auto()
    CHECK = auto()
    INSTALL = auto()
    HARMLESS = auto()
    UNKNOWN = auto()


def launched(words: Words) -> Invocation:
    """Return the command behind launchers such as `uv run` and `python -m`."""
    words = [words[0].rpartition("/")[2], *words[1:]]
    # These also run an installed program by its name, if no script has that name.
    if words[0] in ("pnpm", "yarn") and words[1:] and _is_known_tool(words[1]):
        return launched(words[1:])
    for length in (3, 2, 1):
        if _LAUNCHER.fullmatch(" ".join(words[:length])) and "-c" not in words[:2]:
            rest = words[length - 1 :]
            if operands := Invocation(rest).operands(*_VALUED_OPTIONS):
                return launched(rest[rest.index(operands[0], 1) :])
    return Invocation(words)


def _is_known_tool(name: str) -> bool:
    return any(each.fullmatch(name) for each in (_TEST_RUNNERS, _CHECKERS, *_BY_PROGRAM.values()))


def task_names(command: Invocation) -> list[str]:
    """Return the words by which a command names what it does, as `npm run lint` has "lint"."""
    if not _RUNS_NAMED_TASK.fullmatch(command.program):
        return [command.program]
    operands = [word for word in command.operands(*_VALUED_OPTIONS) if word not in ("run", "tool")]
    if command.program == "cargo":  # In `cargo +nightly fmt`, the first word chooses a compiler.
        operands = [word for word in operands if not word.startswith("+")]
    if command.program not in ("make", "just", "tox", "nox", "turbo", "mvn", "gradlew"):
        operands = operands[:1]
    return [word.rpartition("/")[2] for word in operands if "=" not in word]


def _has_word(words: re.Pattern[str], names: Iterable[str]) -> bool:
    return any(words.fullmatch(word) for n in names for word in re.findall(r"[a-z\d]+", n.lower()))


def kind_of(words: Words) -> CommandKind:
    command = launched(words)
    line, names = " ".join(command.words), task_names(command)
    if _HARMLESS.fullmatch(command.program) or re.fullmatch(r"\S+ (--version|-V)", line):
        return CommandKind.HARMLESS
    if re.match(r"git (diff|status|ls-files)\b|coverage (xml|html|combine|erase)|pip list", line):
        return CommandKind.HARMLESS
    if _INSTALL.fullmatch(line):
        return CommandKind.INSTALL
    if test_runner(words):
        return CommandKind.TEST
    is_flagged = "--check" in command.words or re.match(r"go mod tidy|poetry check", line)
    if _CHECKERS.fullmatch(command.program) or is_flagged:
        return CommandKind.CHECK
    # Any other program's name says nothing, but that of one of the project's own scripts does.
    if _RUNS_NAMED_TASK.fullmatch(command.program) or "/" in words[0] or "." in command.program:
        if _has_word(_CHECK_WORDS, names):
            return CommandKind.CHECK
        if _has_word(_TEST_WORDS, names):
            return CommandKind.TEST
    return CommandKind.UNKNOWN


def test_runner(words: Words) -> str | None:
    command = launched(words)
    names = task_names(command)[:1]
    if command.program in ("go", "cargo", "manage.py", "django-admin", "django", "deno"):
        return command.program if names == ["test"] else None
    is_node = command.program == "node" and "--test" in command.words
    return command.program if is_node or _TEST_RUNNERS.fullmatch(command.program) else None


def never_fails(script: str, reach: Reach) -> bool:
    """Say whether a script exits with status 0 whatever state the code is in."""
    if _IGNORES_FAILURE.search(script) and "\n" not in script:
        return True
    lines = [" ".join(launched(words).words) for words in reach.commands]
    # If the first command names a package script, the others are what that script runs.
    if re.match(r"(npm|pnpm|yarn|bun) ", script) and (reach.parts or "--if-present" in script):
        del lines[0]
    return all(map(_ONLY_REPORTS.fullmatch, lines))


def obstacle_in(reach: Reach) -> Obstacle | None:
    """Return the gravest reason not to run a script."""
    found = {obstacle for words in reach.commands for obstacle in _obstacles(launched(words))}
    # A package script or a make rule can be reached without a command that names it.
    pieces = [part.piece for part in reach.parts]
    if _has_word(_BY_TASK_NAME[Obstacle.SHIPS], pieces):
        found.add(Obstacle.SHIPS)
    if not reach.is_complete:
        found.add(Obstacle.UNKNOWN)
    return next((obstacle for obstacle in Obstacle if obstacle in found), None)


def _obstacles(command: Invocation) -> Iterable[Obstacle]:
    line, names = " ".join(command.words), task_names(command)
    yield from (each for each, known in _BY_PROGRAM.items() if known.fullmatch(command.program))
    yield from (each for each, words in _BY_TASK_NAME.items() if _has_word(words, names))
    # Any tool's own verb counts too, as in `git push` and `poetry publish`.
    verbs = command.operands("-C", "-c")[:2]
    if not _HARMLESS.fullmatch(command.program):
        if {"deploy", "gh-deploy", "publish", "release", "upload", "push"}.intersection(verbs):
            yield Obstacle.SHIPS
        if {"migrate", "upgrade", "db"}.intersection(verbs):
            yield Obstacle.SERVICES
    if _INSTALLS_OUTSIDE.fullmatch(line):
        yield Obstacle.NETWORK
    if command.program in ("tox", "nox") and not _has_word(_CHECK_WORDS, names):
        yield Obstacle.ENVIRONMENTS
