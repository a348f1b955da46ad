"""Set-up, copied files, ports and the pool of ready worktrees."""

import time
from pathlib import Path

from support.lab import CONFIG, TARGET, eventually, write

SETUP = """
[worktree]
setup = 'mkdir -p build; pwd > build/home; cat deps.lock >> "$SWITCHES/setups"; cp deps.lock build'
copy = [".env", "notes.txt"]
lockfiles = ["*.lock"]
"""


def setups(lab):
    return (lab.switches / "setups").read_text().split()


def spares(lab):
    return lab.call("status")["worktrees"]["spare"]


def test_a_spare_is_handed_over_set_up_in_place_and_at_the_current_tip(lab):
    lab.create({"deps.lock": "v1\n"}, CONFIG + SETUP + "pool = 1\n")
    write(lab.repo, {".env": "KEY=1", "notes.txt": "not ignored"})
    eventually(lambda: spares(lab.serve() if not lab.pid else lab) == 1)
    assert lab.call("status")["worktrees"]["bytes_each"] > 0
    before = len(setups(lab))
    lab.push_from_outside({"news": "x"})
    path = lab.task("quick")
    assert len(setups(lab)) == before
    assert (path / "build/home").read_text().strip() == str(path)
    assert [(path / name).exists() for name in ("news", ".env", "notes.txt")] == [True, True, False]
    assert lab.git("status", "--porcelain", cwd=path) == ""


def test_a_stale_spare_is_set_up_again(lab):
    lab.create({"deps.lock": "v1\n"}, CONFIG + SETUP + "pool = 1\n").serve()
    eventually(lambda: spares(lab) == 1)
    write(lab.repo, {".env": "KEY=2"})
    lab.push_from_outside({"deps.lock": "v2\n"})
    path = lab.task("current")
    assert [(path / name).read_text() for name in ("build/deps.lock", ".env")] == ["v2\n", "KEY=2"]


def test_nothing_of_one_task_reaches_another_and_each_has_its_ports(served):
    first, second = (served.call("start", name=name) for name in ("first", "second"))
    assert int(first["env"]["COORDINATORD_PORT_LAST"]) != int(
        second["env"]["COORDINATORD_PORT_LAST"]
    )
    write(first["path"], {"build/secret": "x"})
    served.call("finish", first["path"])
    third = served.task("third")
    assert third != Path(first["path"])
    assert not (third / "build").exists()


def test_a_gate_slot_is_set_up_again_only_when_a_lock_file_changes(lab):
    gate = '[[gate]]\nname = "deps"\nrun = "cmp deps.lock build/deps.lock"\n'
    lab.create({"deps.lock": "v1\n"}, TARGET + gate + SETUP + "pool = 0\n").serve()
    paths = [lab.task("plain", {"a": "a"}), lab.task("upgrade", {"deps.lock": "v2\n"})]
    assert [lab.land(path)["state"] for path in paths] == ["landed", "landed"]
    assert setups(lab) == ["v1", "v1", "v1", "v2"]


def test_a_failed_set_up_is_rolled_back_and_explained(lab):
    lab.create(config=CONFIG + '[worktree]\nsetup = "echo no network; exit 7"\npool = 0\n').serve()
    error = lab.call("start", name="doomed", series="SP")["error"]
    assert all(words in error["message"] for words in ("status 7", "no network"))
    assert "coord-task" not in lab.git("worktree", "list")
    assert lab.git("branch", "--list", "task-*") == ""
    assert lab.call("ticket", series="SP")["ticket"] == "SP-152"


def test_a_failing_filter_never_yields_a_partial_checkout(lab):
    lab.create({".gitattributes": "page.txt filter=crypt\n"})
    lab.git("config", "filter.crypt.smudge", "echo locked >&2; false")
    lab.git("config", "filter.crypt.required", "true")
    assert "locked" in lab.serve().call("start", name="locked-out")["error"]["message"]
    assert lab.git("branch", "--list", "task-*") == ""


def test_the_post_checkout_hook_runs_in_a_new_worktree(lab):
    lab.create().hook("post-checkout", 'mkdir -p build; echo "$1" > build/hook', lab.repo / ".git")
    assert (lab.serve().task("hooked") / "build/hook").read_text().strip() == "0" * 40


def test_finish_keeps_what_was_changed_among_the_set_ups_files_and_hidden_edits(lab):
    write(lab.create({"deps.lock": "v1\n"}, CONFIG + SETUP).repo, {".env": "KEY=1"})
    path = lab.serve().task("t")
    lab.git("update-index", "--assume-unchanged", "page.txt", cwd=path)
    time.sleep(0.02)  # File times are coarser than the clock.
    edits = {".env": "KEY=2", "build/notes": "mine", "page.txt": "hidden"}
    write(path, edits)
    aside = Path(lab.call("finish", path)["leftovers"])
    kept = {str(f.relative_to(aside)): f.read_text() for f in aside.rglob("*") if f.is_file()}
    assert kept == edits


def test_a_set_up_whose_output_is_not_ignored_is_announced(lab):
    lab.create(config=CONFIG + '[worktree]\nsetup = "mkdir -p env; touch env/x"\n').serve().task(
        "t"
    )
    assert "env/, which git does not ignore" in lab.call("status")["attention"][0]["text"]
