"""The pull-request route through gh, with a stand-in that answers as gh's manual says."""

import re
import shutil
import subprocess

import pytest

from support.lab import CONFIG, article, eventually, write

ROUTE = CONFIG.replace('branch = "main"\n', 'branch = "main"\nroute = "pull-request"\n')
# Each request is a file named after its branch, holding its state.
GH = """#!/bin/sh
printf '%s\\n' "$*" >> "$SWITCHES/gh"
echo "$GH_REPO" > "$SWITCHES/repository"
request="$SWITCHES/$(echo "$*" | grep -o 'coordinatord/[0-9a-f-]*' | head -n 1)"
mkdir -p "$SWITCHES/coordinatord"
case $2 in
list)
    test -e "$request" || { echo []; exit; }
    printf '[{"state":"%s","url":"https://forge/1"}]\\n' "$(cat "$request")";;
create) echo OPEN > "$request";;
close) echo CLOSED > "$request";;
checks)
    GIT_DIR=$SWITCHES/../remote.git
    git cat-file -e "$3:ugly" 2>/dev/null || { echo no required checks >&2; exit 1; }
    echo '[{"bucket":"fail","name":"lint","link":"https://forge/lint"}]';;
esac
"""


@pytest.fixture
def forge(lab):
    write(lab.root, {"bin/gh": GH})
    lab.env["PATH"] = f"{lab.root}/bin:{lab.env['PATH']}"
    lab.create(config=ROUTE).serve().clone()
    return lab


def requests(lab, state):
    files = sorted(lab.switches.glob("coordinatord/*"))
    return [file for file in files if file.read_text().strip() == state]


def ready_request(lab):
    """Wait for an open request that has been set to merge."""

    def find():
        calls = (lab.switches / "gh").read_text() if (lab.switches / "gh").exists() else ""
        return [
            each for each in requests(lab, "OPEN") if f"merge coordinatord/{each.name}" in calls
        ]

    return eventually(find)[0]


def merge(lab, method="squash"):
    request, clone = ready_request(lab), lab.root / "elsewhere"
    branch = f"origin/coordinatord/{request.name}"
    script = {
        "merge": f"git merge --no-ff -m Merged {branch}",
        "squash": f"git merge --squash {branch} && git commit -m Squashed",
        "rebase": f"git cherry-pick -x ..{branch}",
    }[method]
    assert lab.run("sh", "-c", f"git pull && {script}", cwd=clone).returncode == 0
    request.write_text("MERGED")
    lab.git("push", cwd=clone)


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_a_batch_lands_only_once_the_target_holds_it(forge, method):
    forge.call("pause")
    paths = [forge.submit(forge.task(name, article(name))) for name in "ab"]
    forge.call("resume")
    ready_request(forge)
    assert forge.wait(paths[0], 0)["state"] == "queued"
    merge(forge, method)
    outcomes = [forge.wait(path) for path in paths]
    assert [outcome["tickets"] for outcome in outcomes] == [["SP-152"], ["SP-153"]]
    assert {outcome["commit"] for outcome in outcomes} <= set(forge.history("%H"))
    assert (len(requests(forge, "MERGED")), forge.entries("breach", "moved")) == (1, [])
    assert forge.call("finish", paths[0])["exit"] == 0


def test_if_the_target_moves_first_the_request_is_replaced_and_renumbered(forge):
    path = forge.submit(forge.task("slow", article("slow")))
    stale = ready_request(forge)
    forge.push_from_outside(article("outsider", "SP-152"))
    eventually(lambda: requests(forge, "CLOSED") == [stale])
    merge(forge)
    assert forge.wait(path)["tickets"] == ["SP-153"]


def test_a_merge_onto_a_moved_target_is_reported_as_a_breach(forge):
    path = forge.submit(forge.task("hasty", article("hasty")))
    ready_request(forge)
    forge.operator("stop")
    forge.push_from_outside({"other": "x"})
    merge(forge)
    assert forge.serve().wait(path)["tickets"] == ["SP-152"]
    assert forge.call("status")["attention"][0]["kind"] == "breach"


def test_a_failed_check_is_charged_to_its_submission(forge):
    forge.call("pause")
    good, ugly = (forge.submit(forge.task(name, {name: "x"})) for name in ("good", "ugly"))
    forge.call("resume")
    merge(forge)
    outcome = forge.wait(ugly)
    assert (outcome["state"], outcome["output"]) == ("rejected", "lint: https://forge/lint")
    assert forge.wait(good)["state"] == "landed"
    assert forge.land(forge.task("next", {"ugly": "y"}))["state"] == "held"


def test_a_closed_request_is_held_and_a_cancelled_one_is_closed(forge):
    path = forge.submit(forge.task("unwanted", {"a": "a"}))
    ready_request(forge).write_text("CLOSED")
    assert (forge.wait(path)["state"], forge.wait(path)["reason"]) == ("held", "request_closed")
    forge.call("approve", name="unwanted")
    ready_request(forge)
    forge.call("cancel", name="unwanted")
    eventually(lambda: len(requests(forge, "CLOSED")) == 2)


@pytest.mark.skipif(not shutil.which("gh"), reason="gh is not installed")
def test_the_real_gh_has_every_flag_and_field_that_is_used(forge):
    forge.submit(forge.task("t", {"a": "a"}))
    ready_request(forge)
    forge.call("cancel", name="t")
    eventually(lambda: requests(forge, "CLOSED"))
    calls = {line.split()[1]: line for line in (forge.switches / "gh").read_text().splitlines()}
    assert set(calls) == {"list", "create", "merge", "checks", "close"}
    for name, line in calls.items():
        asked = [shutil.which("gh"), "pr", name, "--help"]
        manual = subprocess.run(asked, env=forge.env, capture_output=True, text=True).stdout
        flags = re.findall(r"--[a-z-]+", line) + ["--squash", "--merge"] * (name == "merge")
        assert all(re.search(rf"{flag}\s", manual) for flag in flags), line
        for fields in re.findall(r"--json (\S+)", line):
            assert set(fields.split(",")) <= set(re.findall(r"\w+", manual.split("JSON FIELDS")[1]))


def test_gh_is_told_the_repository_only_where_it_could_pick_another(forge):
    forge.submit(forge.task("a", {"a": "a"}))
    eventually(lambda: requests(forge, "OPEN"))
    told = forge.switches / "repository"
    eventually(lambda: told.read_text() == "\n")
    forge.git("remote", "add", "upstream", forge.root / "another")
    forge.operator("accept", "git-settings")
    eventually(lambda: told.read_text() == f"{forge.remote}\n")
