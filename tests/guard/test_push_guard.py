"""The guard inside git, which holds for any client."""

import shutil

import pytest

from support.lab import CONFIG, write

REFUSAL = "coordinatord does not let tasks push"


def test_no_way_of_pushing_from_a_task_gets_through_and_other_pushes_do(lab):
    lab.create()
    lab.hook("pre-push", 'echo "$PWD" >> "$SWITCHES/pushed"', lab.repo / ".git")
    lab.hook("pre-commit", 'touch "$SWITCHES/committed"', lab.repo / ".git")
    lab.git("config", "remote.origin.pushurl", lab.remote)
    # Only the file transport is allowed in the lab, so this address is never dialled.
    lab.git("remote", "add", "web", "https://example.invalid/repo.git")
    path = lab.serve().task("eager", {"sub/new.txt": "1"})

    for arguments in (
        ["push", "origin", "HEAD:main"],
        ["push", "--no-verify", "--force", "--recurse-submodules=no", "origin", "HEAD:main"],
        ["push", lab.remote, "HEAD:main"],
        ["push", "web", "HEAD:main"],
        ["push", ".", "HEAD:other"],
        ["-c", "alias.up=push", "up", "origin", "HEAD:main"],
        ["-C", "sub", "push", "origin", "HEAD:main"],
    ):
        pushed = lab.run("git", *arguments, cwd=path)
        assert pushed.returncode and REFUSAL in pushed.stderr, arguments
    assert lab.history() == ["Begin"] and (lab.switches / "committed").exists()

    lab.git("pull", "--no-rebase", "origin", "main", cwd=path)
    lab.git("worktree", "add", "-b", "mine", lab.root / "mine")
    for folder in (lab.repo, lab.root / "mine"):
        lab.git("push", "origin", "HEAD:spare", cwd=folder)
    assert lab.land(path)["state"] == "landed"
    assert len((lab.switches / "pushed").read_text().splitlines()) == 3


def test_a_task_can_fetch_and_push_a_submodule(lab):
    lab.create().git("clone", "--bare", lab.remote, lab.root / "library.git")
    lab.git("submodule", "add", lab.root / "library.git", "library")
    lab.commit(lab.repo, {})
    lab.git("push")
    library = lab.serve().task("bump") / "library"
    lab.commit(library, {"new.txt": "1"}, "In the library")
    lab.git("push", "origin", "HEAD:main", cwd=library)
    assert lab.git("log", "-1", "--format=%s", cwd=lab.root / "library.git") == "In the library"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not on PATH")
def test_a_task_can_download_large_files(lab):
    lab.create().git("lfs", "install")
    lab.git("lfs", "track", "*.bin")
    lab.commit(lab.repo, {"big.bin": "contents"})
    lab.git("push")
    path = lab.serve().task("large")
    shutil.rmtree(lab.repo / ".git/lfs/objects")
    (path / "big.bin").unlink()
    lab.git("checkout", "big.bin", cwd=path)
    assert (path / "big.bin").read_text() == "contents"


def test_a_locked_config_is_announced_and_the_guard_comes_with_the_next_reload(lab):
    write(lab.create().repo, {".git/config.lock": ""})
    assert "Git does not stop tasks from pushing" in str(lab.serve().call("status"))
    write(lab.repo, {".git/config.lock": None})
    lab.configure(CONFIG + "[queue]\nslots = 2\n")
    path = lab.task("late")
    assert REFUSAL in lab.run("git", "push", cwd=path).stderr
    assert "Git does not stop tasks from pushing" not in str(lab.call("status"))


def test_a_bare_clones_worktrees_still_work_and_its_tasks_are_guarded(lab):
    lab.create().git("clone", "--bare", lab.remote, lab.root / "bare.git")
    lab.repo = lab.root / "linked"
    lab.git("worktree", "add", lab.repo, "main", cwd=lab.root / "bare.git")
    path = lab.serve().task("eager", {"new.txt": "1"})
    assert REFUSAL in lab.run("git", "push", "origin", "HEAD:main", cwd=path).stderr
    assert lab.git("status", "--porcelain") == "" and lab.git("push", "origin", "main:spare") == ""
