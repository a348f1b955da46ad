"""The project under test. Its gates take no time, and have the bad habits of real ones."""

import json

# The first value of each setting is the default.
SETTINGS = {
    "strategy": ("squash", "merge"),
    "slots": ("1", "2", "3"),
    "tests": ("plain", "piped", "junit"),
    "lint": ("off", "always", "filtered"),
    "ci": ("off", "on"),
    "setup": ("off", "on", "lockfiles"),
    "generator": ("off", "on"),
    "series": ("on", "off"),
    "protected": ("off", "on"),
    "resolve": ("on", "off"),
    "pool": ("0", "1"),
}
GATE_TIMEOUT = 5

# Like most builds, this one never removes its old output. Each built file is one test.
TEST = """\
test -z "$FAULTS" || . "$FAULTS/inject.sh"
mkdir -p out && cp src/* out/
passes() {
  grep -q HANGS "$1" && { sleep "${HANG_SECONDS:-600}"; return 1; }
  while read -r word what; do
    case $word in
      BROKEN) return 1;;
      needs) test -e "out/$what" || return 1;;
      imports) test -e "deps/$what" || return 1;;
      reads) grep -qx "$what" deps/client || return 1;;
    esac
  done < "$1"
}
status=0
for name in ${COORDINATORD_TESTS:-$(ls out)}; do
  failure=
  passes "out/$name" || { failure='<failure/>' status=1; echo "src/$name: failed"; }
  cases="$cases<testcase name='$name'>$failure</testcase>"
done
echo "<testsuite>$cases</testsuite>" > report.xml
exit $status
"""
# Like `pip install -r`, this adds packages and removes none. It also generates a client.
SETUP = """\
mkdir -p deps
for name in $(cat requirements); do test "$name" != missing || exit 1; touch "deps/$name"; done
cp schema deps/client
"""
LINT = "if grep -rs TYPO docs; then exit 1; fi"
CI = "if grep -r UNSAFE src; then exit 1; fi"
GENERATOR = "{ ls src; git rev-list --count HEAD; } > index"
# The forge's CI answers `pending` once for each commit.
CHECKS = """\
cd "$FAULTS/../remote.git"
test -e "$FAULTS/outage" && { echo broken; exit; }
mkdir "$FAULTS/ci-$COORDINATORD_COMMIT" 2>/dev/null && { echo pending; exit; }
git cat-file -e "$COORDINATORD_COMMIT" || { echo pending; exit; }
if found=$(git grep UNSAFE "$COORDINATORD_COMMIT" -- src); then echo failed; echo "$found"
else echo passed; fi
"""
# Gates read this from outside the repository, so that a fresh clone runs without the faults.
INJECT = """\
test -e "$FAULTS/outage" && { echo 'the database is down'; exit 1; }
rm "$FAULTS/flake" 2>/dev/null && { echo 'connection reset'; exit 1; }
rm "$FAULTS/stall" 2>/dev/null && sleep 600
rm "$FAULTS/litter" 2>/dev/null && trap 'echo BROKEN | tee out/litter src/litter' EXIT
rm "$FAULTS/server" 2>/dev/null && {
  perl -e 'setpgrp; sleep 600' > /dev/null 2>&1 & echo $! >> "$FAULTS/servers"
}
test -e "$FAULTS/slow" && sleep 0.5
"""

IGNORED = ".env\nout/\ndeps/\ndata/\nreport.xml\n"
FILES = {
    ".gitignore": IGNORED,
    "test.sh": TEST,
    "setup.sh": SETUP,
    "requirements": "base\n",
    "schema": "email\n",
    "counter.json": '{"SP": {"next": 10}}\n',
    "index": "\n",
    "policy": "w1\n",
    "NEWS": "News\n\nw2\n",
    "src/main.txt": "w3\n-\n-\n-\nw4\n",
    "src/library.txt": "w5\n",
    "docs/guide.txt": "w6\n-\n-\n-\nw7\n",
}
FIRST_FREE_MARK = 10
# A change to these would change the rules, so the operator never approves one.
RULES = ("coordinator.toml", "test.sh")


def as_toml(settings):
    def table(header, **keys):
        lines = (
            f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None
        )
        return f"{header}\n{''.join(lines)}\n"

    def when(name, value, result):
        return result if settings[name] == value else None

    has_setup = settings["setup"] != "off"
    tests = "sh test.sh" if has_setup else "sh setup.sh && sh test.sh"
    tables = [
        table("[target]", remote="origin", branch="main"),
        when("ci", "on", table("[target.forge]", checks='sh "$FAULTS/checks.sh"')),
        table(
            "[[gate]]",
            name="tests",
            run=f"{tests} | tail" if settings["tests"] == "piped" else tests,
            timeout=GATE_TIMEOUT,
            junit=when("tests", "junit", ["report.xml"]),
            rerun=when("tests", "junit", tests),
        ),
        settings["lint"] != "off"
        and table("[[gate]]", name="lint", run=LINT, paths=when("lint", "filtered", ["docs/**"])),
        when("ci", "on", table("[[gate]]", name="ci", ci=True)),
        table(
            "[queue]",
            strategy=settings["strategy"],
            slots=int(settings["slots"]),
            protected=when("protected", "on", ["policy"]),
            resolve=when("resolve", "off", False),
        ),
        table(
            "[worktree]",
            copy=[".env"],
            pool=int(settings["pool"]),
            setup="sh setup.sh" if has_setup else None,
            lockfiles=when("setup", "lockfiles", ["requirements", "schema"]),
        ),
        when("generator", "on", table("[[generated]]", paths=["index"], run=GENERATOR)),
        when("series", "on", table("[series.SP]", paths=["posts/**"])),
        when("series", "on", table("[counter]", file="counter.json")),
    ]
    return "".join(filter(None, tables))
