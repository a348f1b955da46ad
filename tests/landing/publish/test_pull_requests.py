"""The pull-request route through the operator's own four commands."""

import pytest

from support.lab import CONFIG, article, eventually, write

COMMANDS = "".join(
    f'{name} = "sh ../forge.sh {name}"\n' for name in ("open", "view", "merge", "close")
)
ROUTE = CONFIG.replace('"main"\n', f'"main"\nroute = "pull-request"\n[target.forge]\n{COMMANDS}')
# Each request is a file named after its branch, which holds its state.
FORGE = """\
request=$SWITCHES/$COORDINATORD_BRANCH
mkdir -p "$(dirname "$request")"
case $1 in
open) echo open > "$request";;
merge) touch "$request.ready";;
close) echo closed > "$request";;
view)
    state=$(cat "$request" 2>/dev/null || echo none)
    test "$state" = open && git -C ../remote.git cat-file -e "$COORDINATORD_COMMIT:ugly" &&
        state=failed
    printf '%s https://forge/1\\nlint: too ugly\\n' "$state";;
esac
"""


@pytest.fixture
def forge(lab):
    write(lab.root, {"forge.sh": FORGE})
    lab.create(config=ROUTE).serve().clone()
    return lab


def ready_request(lab):
    """Wait for an open request that has been set to merge."""

    def find():
        requests = (mark.with_suffix("") for mark in lab.switches.glob("coordinatord/*.ready"))
        return [each for each in requests if each.read_text() == "open\n"]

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
    request.write_text("merged")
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
    assert forge.entries("breach", "moved") == []
    eventually(lambda: forge.git("branch", cwd=forge.remote) == "* main")


def test_if_the_target_moves_first_the_request_is_replaced_and_renumbered(forge):
    path = forge.submit(forge.task("slow", article("slow")))
    stale = ready_request(forge)
    forge.push_from_outside(article("outsider", "SP-152"))
    eventually(lambda: stale.read_text() == "closed\n")
    merge(forge)
    assert forge.wait(path)["tickets"] == ["SP-153"]


def test_a_pause_closes_a_request_that_the_forge_would_merge_by_itself(forge):
    forge.submit(forge.task("t", {"a": "x"}))
    request = ready_request(forge)
    forge.call("pause")
    eventually(lambda: request.read_text() == "closed\n")


def test_a_merge_onto_a_moved_target_is_reported_as_a_breach(forge):
    path = forge.submit(forge.task("hasty", article("hasty")))
    ready_request(forge)
    forge.operator("stop")
    forge.push_from_outside({"other": "x"})
    merge(forge)
    assert forge.serve().wait(path)["tickets"] == ["SP-152"]
    assert forge.call("status")["attention"][0]["kind"] == "breach"


def test_a_failed_check_rejects_though_the_forge_never_says_that_one_has_passed(forge):
    outcome = forge.land(forge.task("t", {"ugly": "x"}))
    assert (outcome["reason"], outcome["output"]) == ("check_failed", "lint: too ugly")


def test_a_revert_takes_only_its_own_task_out_of_a_squashed_batch(forge):
    forge.call("pause")
    paths = [forge.submit(forge.task(name, {name: name})) for name in "abc"]
    forge.call("resume")
    merge(forge)
    assert len({forge.wait(path)["commit"] for path in paths}) == 1
    forge.call("revert", name="b")
    merge(forge)
    eventually(lambda: forge.wait(paths[1])["reverted"])
    assert set("abc") & set(forge.files()) == set("ac")
