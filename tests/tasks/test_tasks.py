"""Starting, resuming, syncing and finishing tasks, with no work lost."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.lab import at_once, eventually, settings, write


def test_thirty_two_starts_at_once_all_succeed(served):
    paths = at_once(lambda n: served.task(f"t{n}"), range(32))
    assert len(set(paths)) == 32
    assert all((path / "page.txt").exists() for path in paths)
    assert len(served.git("branch", "--list", "task-*").splitlines()) == 32


def test_a_task_starts_outside_the_checkout_at_the_remotes_tip_with_no_upstream(served):
    served.git("config", "branch.autoSetupMerge", "always")
    served.push_from_outside({"news": "x"})
    path = served.task("fresh")
    assert not path.is_relative_to(served.repo)
    assert (path / "news").exists()
    assert served.run("git", "rev-parse", "@{upstream}", cwd=path).returncode != 0
    assert served.git("status", "--porcelain", cwd=path) == ""


def test_names_are_whatever_a_person_would_type(served):
    names = ["fix/login", "fix", "修复 登录", "Fix", "..", "a.lock", "main", "$(id) `x` 'y'", "🙂"]
    paths = [served.task(name, {f"f{n}": "x"}) for n, name in enumerate(names)]
    assert [outcome["task"] for outcome in served.burst(paths)] == names
    assert served.history("%(trailers:key=Task,valueonly)")[:-1] == [f"{n}\n" for n in names[::-1]]
    for name in ("", " ", "two\nlines", "x" * 201):
        assert served.call("start", name=name)["error"]["code"] == "bad_name"


def test_starting_again_resumes_with_the_same_worktree_and_ticket(served):
    first = served.shim("start", "essay", "--ticket", "SP", "--spec", "Write it")
    write(first["path"], {"draft": "x"})
    again = served.shim("start", "essay", "--ticket", "SP")
    assert [again[key] for key in ("path", "ticket", "spec")] == [
        first["path"],
        "SP-152",
        "Write it",
    ]
    assert served.shim("status", cwd=first["path"])["uncommitted"] == ["draft"]


def test_an_unknown_series_makes_no_task(served):
    assert served.shim("start", "essay", "--ticket", "XX")["exit"] == 2
    assert served.call("status")["tasks"] == []


def test_a_read_only_task_gives_evidence_but_cannot_submit(served):
    path = served.task("scout", {"a": "a"}, read_only=True)
    assert served.call("evidence", path, text="Seen", source="page.txt:1")["exit"] == 0
    assert served.call("submit", served.task("scout"))["error"]["code"] == "read_only"


def test_dirty_and_empty_submissions_are_refused_with_the_cause(served):
    served.git("config", "status.showUntrackedFiles", "no")
    path = served.task("hasty")
    assert served.call("submit", path)["error"]["code"] == "nothing_to_land"
    served.commit(path, {"a": "a"})
    served.commit(path, {"a": None})
    assert served.call("submit", path)["error"]["code"] == "nothing_to_land"
    write(path, {"deep/forgotten.txt": "x", "page.txt": "edited"})
    assert "page.txt, deep/forgotten.txt" in served.call("submit", path)["error"]["message"]
    assert served.call("submit")["error"]["code"] == "not_in_task"


@pytest.mark.parametrize("meanwhile", ["nothing", "sync", "merge", "rebase"])
def test_after_a_landing_only_what_is_new_lands(served, meanwhile):
    path = served.landed("long", {"notes": "one\n", "gone": "x"})
    served.landed("other", {"theirs": "x"})
    if meanwhile == "sync":
        assert served.call("sync", path)["exit"] == 0
    elif meanwhile != "nothing":
        served.git(meanwhile, "origin/main", cwd=path)
    served.commit(path, {"notes": "two\n", "gone": None}, "Second thoughts")
    assert served.land(path)["state"] == "landed"
    assert (served.read("notes"), "gone" in served.files()) == (b"two\n", False)
    assert served.history("%B")[0] == "Second thoughts\n\nTask: long\n"
    assert served.call("finish", path)["exit"] == 0


def test_a_later_landing_does_not_bring_back_what_others_removed(served):
    path = served.landed("first", {"a": "a"})
    served.landed("second", {"a": None})
    served.commit(path, {"b": "b"})
    assert served.land(path)["state"] == "landed"
    assert "a" not in served.files()


def test_sync_leaves_a_conflict_to_resolve(served):
    path = served.task("late", {"page.txt": "late\n"})
    served.landed("early", {"page.txt": "early\n"})
    answer = served.shim("sync", cwd=path)
    assert (answer["exit"], answer["files"]) == (1, ["page.txt"])
    assert "merge is in progress" in served.call("submit", path)["error"]["message"]
    served.commit(path, {})
    assert "markers were committed in page.txt" in served.call("submit", path)["error"]["message"]
    served.commit(
        path, {"page.txt": "both\n", "lesson.md": "```\n<<<<<<< HEAD\n>>>>>>> feature\n```"}
    )
    assert served.land(path)["state"] == "landed"


def test_a_message_linter_accepts_the_commit_that_ends_a_sync(lab):
    lab.create().hook("commit-msg", 'grep -qE "^(Work on|Merge branch) " "$1"', lab.repo / ".git")
    path = lab.serve().task("late", {"same.txt": "mine\n"})
    lab.push_from_outside({"same.txt": "theirs\n"})
    assert lab.shim("sync", cwd=path)["files"] == ["same.txt"]
    write(path, {"same.txt": "both\n"})
    assert lab.run("git", "commit", "--all", "--no-edit", cwd=path).returncode == 0


def test_sync_never_overwrites_an_ignored_file(served):
    path, other = served.task("mine", {"a": "a"}), served.task("theirs")
    write(path, {".env": "mine"})
    write(other, {".env": "theirs"})
    served.git("add", "--force", ".env", cwd=other)
    served.commit(other, {})
    served.land(other)
    assert ".env" in served.call("sync", path)["error"]["message"]
    assert (path / ".env").read_text() == "mine"


def test_finish_does_not_keep_a_compilers_caches(lab):
    path = lab.create({".gitignore": "/target\n"}).serve().task("built")
    write(path, {"target/debug/deps/a.rlib": "x", "target/debug/incremental/a/b.o": "x"})
    write(path, {"target/notes.txt": "mine"})
    kept = Path(lab.call("finish", path)["leftovers"])
    assert [file.name for file in kept.rglob("*") if file.is_file()] == ["notes.txt"]


def test_finish_removes_a_landed_task_and_puts_its_ignored_files_aside(served):
    path = served.landed("done", {"a": "a"})
    write(path, {".env": "edited by hand"})
    answer = served.shim("finish", cwd=path)
    assert (answer["exit"], answer["saved"], path.exists()) == (0, None, False)
    assert answer["lines"][-1].endswith(f"cd {served.repo}")
    assert Path(answer["leftovers"], ".env").read_text() == "edited by hand"
    assert served.git("branch", "--list", "task-*") == ""
    assert served.task("done") != path


def test_finish_keeps_neither_caches_nor_packages_that_are_linked_to_a_store(lab):
    store = lab.root / "store"
    write(store, {"untouched": "old", "patched": "old"})
    config = settings(setup=f"mkdir packages && ln '{store}'/* packages")
    lab.create({".gitignore": "packages\n__pycache__\n.ruff_cache\n"}, config).serve()
    path = lab.task("first")
    lab.task("second")  # Its set-up links the same files again.
    with open(path / "packages/patched", "a") as file:
        file.write(" and new")
    write(path, {"src/__pycache__/a.pyc": "", ".ruff_cache/1/a": ""})
    kept = Path(lab.shim("finish", cwd=path)["leftovers"])
    assert [file.name for file in kept.rglob("*") if file.is_file()] == ["patched"]


def test_finish_refuses_unlanded_work_and_force_saves_all_of_it(served):
    path = served.task("messy", {"committed": "1"})
    assert served.call("finish", path)["error"]["code"] == "unlanded_work"
    served.git("checkout", "-q", "--detach", "HEAD~", cwd=path)
    served.commit(path, {"detached": "2"})
    write(path, {"page.txt": "staged"})
    served.git("add", "page.txt", cwd=path)
    write(path, {"page.txt": "unstaged", "untracked": "3"})
    assert served.call("finish", path)["exit"] == 1
    answer = served.shim("finish", "messy", "--force")
    served.git("gc", "-q", "--prune=now")
    assert not path.exists()
    everything = served.git("log", "-p", answer["saved"])
    assert all(f"+{text}" in everything for text in ("1", "2", "staged"))
    heir = served.task("heir")
    served.git(*answer["next"].partition("git ")[2].split(), cwd=heir)
    assert [(heir / name).read_text() for name in ("page.txt", "untracked")] == ["unstaged", "3"]


def test_finish_keeps_commits_left_behind_on_a_detached_head(served):
    path = served.task("wanderer")
    served.git("checkout", "-q", "--detach", cwd=path)
    served.commit(path, {"stray": "x"}, "A stray idea")
    served.git("checkout", "-q", "-", cwd=path)
    assert "A stray idea" in served.git("log", served.call("finish", path)["saved"])


def test_finish_leaves_a_busy_worktree_and_a_nested_repository(served):
    path = served.landed("busy", {"a": "a"})
    with subprocess.Popen(["sleep", "60"], cwd=path) as sleeper:
        refusal = served.shim("finish", "busy", "--force")["error"]
        sleeper.kill()
    assert (refusal["code"], str(sleeper.pid) in refusal["message"]) == ("busy", True)
    served.git("init", "-q", "vendor", cwd=path)
    served.commit(path / "vendor", {"x": "x"})
    assert "vendor/" in served.call("finish", path, force=True)["error"]["message"]
    assert (path / "vendor/x").exists()


@pytest.mark.parametrize("lost", ["folder", "pointer", "registration", "both"])
def test_a_damaged_worktree_is_shown_and_starting_again_restores_it(served, lost):
    path = served.task("unlucky", {"a": "a"})
    if lost in ("folder", "both"):
        shutil.rmtree(path)
    else:
        write(path, {"a": "edited"})
        (path / ".git").unlink()
        assert served.shim("submit", cwd=path)["error"]["code"] == "broken_worktree"
    if lost in ("registration", "both"):
        served.git("worktree", "prune")
    assert [item["kind"] for item in served.call("status")["attention"]] == ["vanished"]
    assert served.task("unlucky") == path
    assert (path / "a").read_text() == ("a" if lost in ("folder", "both") else "edited")
    served.commit(path, {"b": "b"})
    assert served.land(path)["state"] == "landed"
    assert served.call("finish", path)["exit"] == 0


def test_a_prune_in_the_middle_of_a_repair_does_no_harm(served):
    path = served.task("unlucky", {"a": "a"})
    shutil.rmtree(path)
    served.git("worktree", "prune")
    served.hook("post-index-change", "git worktree prune", served.repo / ".git")
    assert (served.task("unlucky") / "a").read_text() == "a"


def test_only_the_daemons_own_worktrees_can_submit_or_be_removed(served):
    served.git("worktree", "add", "-q", "-b", "by-hand", served.root / "by-hand")
    for command in ("submit", "finish"):
        assert served.call(command, served.root / "by-hand")["error"]["code"] == "not_in_task"


def test_the_daemon_takes_no_lock_and_no_stash_of_an_agents(served):
    path = served.task("careful", {"a": "a"})
    write(path, {"page.txt": "stashed"})
    served.git("stash", cwd=path)
    lock = Path(served.git("rev-parse", "--git-path", "index.lock", cwd=path))
    lock.touch()
    index = lock.with_name("index").read_bytes()
    (path / "a").touch()
    assert served.call("status")["tasks"][0]["unlanded"] == 1
    assert served.land(path)["state"] == "landed"
    assert (lock.exists(), lock.with_name("index").read_bytes()) == (True, index)
    assert len(served.git("stash", "list").splitlines()) == 1


def test_gc_removes_only_what_is_landed_clean_and_idle(served):
    done, dirty = served.landed("done", {"a": "a"}), served.landed("dirty", {"b": "b"})
    write(dirty, {"more": "x"})
    fresh, abandoned = served.task("fresh"), served.task("abandoned", {"c": "c"})
    with subprocess.Popen(["sleep", "60"]) as agent:
        served.call("attach", abandoned, pid=agent.pid)
        agent.kill()
    assert [item["kind"] for item in served.call("status")["attention"]] == ["abandoned"]
    assert served.operator("gc", "--dry-run")["tasks"] == ["done"]
    assert done.exists()
    assert served.operator("gc")["tasks"] == ["done"]
    assert [path.exists() for path in (done, dirty, fresh, abandoned)] == [False, True, True, True]


def test_a_dead_agents_worktree_is_tidied_only_if_it_is_landed_and_clean(lab):
    impatient = "import coordinatord.tasks.cleanup as j; j.SWEEP_SECONDS = j.GRACE_SECONDS = 0.05"
    lab.create().serve_altered(impatient)
    unlanded, done = lab.task("unlanded", {"a": "a"}), lab.landed("done", {"b": "b"})
    alive = lab.landed("alive", {"c": "c"})
    lab.call("attach", alive, pid=os.getpid())
    with subprocess.Popen(["sleep", "60"]) as agent:
        for path in (unlanded, done):
            lab.call("attach", path, pid=agent.pid)
        agent.kill()
    assert [entry["task"] for entry in eventually(lambda: lab.entries("finished"))] == ["done"]
    assert [path.exists() for path in (unlanded, done, alive)] == [True, False, True]


def test_a_new_daemon_lets_the_dead_ones_git_finish_in_a_worktree(served):
    path = served.task("slow", {"page.txt": "mine", ".gitattributes": "page.txt merge=slow\n"})
    served.push_from_outside({"page.txt": "theirs"})
    # Slow only in the worktree's own merge, which the daemon does not outlive.
    in_merge = 'ps -o args= -p $PPID | grep -q no-commit && touch "$SWITCHES/merging" && sleep 1'
    served.git("config", "merge.slow.driver", f"{in_merge}; echo both > %A")
    with subprocess.Popen(["agents-shim", "sync"], cwd=path, env=served.env) as shim:
        eventually((served.switches / "merging").exists)
        shim.kill()
    assert served.crash().serve().call("sync", path)["exit"] == 0
    assert served.git("status", "--porcelain", cwd=path) == ""
    assert (path / "page.txt").read_text() == "both\n"


def test_a_finished_worktrees_files_are_deleted_even_if_read_only_or_left_by_a_crash(served):
    path = served.task("gopher")
    write(path.parent, {"trash-left/file": "x"})
    write(path, {"build/cache/module": "x"})
    (path / "build/cache").chmod(0o555)
    assert served.crash().serve().call("finish", path)["exit"] == 0
    folders = (path.parent, served.repo / ".git/coordinatord")
    eventually(lambda: not [left for folder in folders for left in folder.glob("trash-*")])


def test_a_half_finished_worktree_is_put_back_though_something_has_taken_its_place(served):
    path = served.task("unlucky", {"a": "a"})
    served.crash()
    path.rename(path.with_suffix(".withdrawn"))
    write(path, {"autosave": "late"})
    assert served.serve().land(path)["state"] == "landed"
    assert [file.read_text() for file in path.parent.glob("leftovers/*/autosave")] == ["late"]


def test_a_worktree_that_was_moved_is_not_replaced_by_an_empty_one(served):
    path = served.task("nomad")
    write(path, {"draft": "x"})
    served.git("worktree", "move", path, served.root / "away")
    served.run("sh", "-c", served.call("start", name="nomad")["error"]["next"])
    assert (served.task("nomad") / "draft").exists()


def test_a_file_taken_out_of_the_index_is_an_uncommitted_change_to_sync(served):
    path = served.task("a")
    served.git("rm", "-q", "--cached", "page.txt", cwd=path)
    assert served.call("sync", path).get("error", {}).get("code") == "dirty"
