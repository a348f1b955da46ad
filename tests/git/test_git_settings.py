"""Ordinary settings of git that change what its commands do, and must not change what we do."""

import shutil

import pytest

from coordinatord.system.patterns import matcher

from support.lab import CONFIG, GATE, eventually, write


def prefer(lab, **settings):
    for key, value in settings.items():
        lab.git("config", "--global", key.replace("_", "."), value, cwd=lab.root)


def with_submodule(lab):
    library = lab.root / "library"
    lab.git("init", "-qb", "main", library, cwd=lab.root)
    lab.commit(library, {"version": "1"})
    lab.create().git("submodule", "add", "-q", library)
    lab.git("config", "--file=.gitmodules", "submodule.library.ignore", "all")
    lab.commit(lab.repo, {})
    lab.git("push", "-q")
    return library


@pytest.fixture(params=["files", "reftable"])
def either_ref_format(lab, request):
    if lab.run("git", "init", "--ref-format=reftable", "probe", cwd=lab.root).returncode == 0:
        prefer(lab, init_defaultRefFormat=request.param)
    elif request.param == "reftable":
        pytest.skip("this git has no reftable")
    return lab.create().serve()


@pytest.mark.parametrize("pattern", ["ci/*", "ci/", "*.d/", "*.yml", "ci/**/y.yml", "c?/x"])
def test_patterns_match_what_git_would_ignore(lab, pattern):
    paths = ["ci/a.yml", "ci/x/y.yml", "a/b.d/c", "b.d", "cid/a", "other"]
    write(lab.create().repo, {".gitignore": pattern})
    ignored = lab.run("git", "check-ignore", "--no-index", *paths).stdout.split()
    assert list(filter(matcher((pattern,)), paths)) == ignored != []


def test_undoing_the_move_of_an_ignored_submodule_is_held(lab):
    library = with_submodule(lab)
    path = lab.serve().task("stale", {"a": "a"})
    lab.commit(library, {"version": "2"})
    newer = lab.git("rev-parse", "HEAD", cwd=library)
    lab.git("update-index", "--cacheinfo", f"160000,{newer},library")
    lab.git("commit", "--allow-empty", "-qm", "Upgrade")
    lab.git("push", "-q")
    lab.git("reset", "--soft", "origin/main", cwd=path)
    lab.git("commit", "-qm", "Squash", cwd=path)
    assert lab.land(path)["reason"] == "reverts_landed_work"


def test_an_unpushed_submodule_commit_is_its_tasks_fault_whatever_remotes_are_called(lab):
    prefer(lab, clone_defaultRemoteName="upstream")
    with_submodule(lab)
    path = lab.serve().task("upgrade")
    lab.commit(path / "library", {"version": "2"})
    unpushed = lab.git("rev-parse", "HEAD", cwd=path / "library")
    lab.git("update-index", "--cacheinfo", f"160000,{unpushed},library", cwd=path)
    lab.commit(path, {"a": "a"})
    assert lab.land(path)["reason"] == "gate_failed"


def test_a_submodule_can_become_a_file(lab):
    with_submodule(lab)
    path = lab.serve().task("vendor")
    lab.git("rm", "-qf", "library", cwd=path)
    lab.commit(path, {"library": "a file"})
    lab.push_from_outside({"other": "x"})
    assert lab.call("sync", path)["exit"] == 0
    assert lab.land(path)["state"] == "landed"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_gates_get_lfs_content_though_checkouts_skip_it(lab):
    lab.git("lfs", "install", "--skip-smudge", "--skip-repo", cwd=lab.root)
    files = {".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "real\n"}
    lab.create(files | {"gate.sh": 'cp data.bin "$SWITCHES"'}).serve().landed("a", {"a": "a"})
    assert (lab.switches / "data.bin").read_text() == "real\n"


def test_a_local_target_lands_with_its_git_folder_elsewhere(lab):
    lab.create(config=f'[target]\nremote = ""\n{GATE}', remote=False)
    lab.git("init", "-q", "--separate-git-dir", lab.root / "apart")
    lab.serve().landed("a", {"a": "a"})
    assert (lab.repo / "a").exists()


def test_relative_worktrees_survive_a_move(lab):
    prefer(lab, worktree_useRelativePaths="true")
    lab.create().serve().task("a", {"a": "a"})
    lab.operator("stop")
    (lab.root / "deeper").mkdir()
    lab.repo = lab.repo.rename(lab.root / "deeper/repo")
    assert "prunable" not in lab.serve().git("worktree", "list")


def test_hooks_keep_the_users_character_set(lab):
    lab.create().hook("pre-push", 'printf é | wc -m > "$SWITCHES/count"', lab.repo / ".git")
    lab.serve().landed("a", {"a": "a"})
    assert (lab.switches / "count").read_text().strip() == "1"


@pytest.mark.parametrize("refspec", ["+refs/heads/*:refs/heads/*", "+refs/*:refs/*"])
def test_a_remote_that_is_fetched_into_local_branches_does_not_overwrite_them(lab, refspec):
    lab.create().git("config", "remote.origin.fetch", refspec)
    lab.commit(lab.repo, {"mine": "not pushed"})
    mine = lab.git("rev-parse", "main")
    lab.serve().landed("first", {"a": "a"})
    assert lab.git("rev-parse", "main") == mine


def test_a_second_push_url_that_falls_behind_is_announced(lab):
    lab.create().git("clone", "-q", "--bare", lab.remote, "second.git", cwd=lab.root)
    for url in (lab.remote, lab.root / "second.git"):
        lab.git("remote", "set-url", "--add", "--push", "origin", url)
    lab.push_from_outside({"other": "x"})
    lab.serve().landed("a", {"a": "a"})
    assert ["One of the URLs" in each["text"] for each in lab.entries("warning")] == [True]


def test_a_cherry_pick_in_progress_is_not_submitted(either_ref_format):
    lab = either_ref_format
    path = lab.task("a", {"a": "a"})
    assert lab.run("git", "cherry-pick", "HEAD", cwd=path).returncode == 1
    assert "cherry-pick is in progress" in lab.call("submit", path)["error"]["message"]


def test_the_operators_own_push_is_noticed_even_after_a_gc(either_ref_format):
    lab = either_ref_format
    lab.landed("a", {"a": "a"})
    lab.git("gc", "-q")
    lab.commit(lab.repo, {"by-hand": "x"})
    lab.git("push", "-q")
    assert eventually(lambda: lab.entries("moved"))


def test_tasks_have_a_reflog_though_the_repository_keeps_none(lab):
    lab.create().git("config", "core.logAllRefUpdates", "false")
    path = lab.serve().task("a")
    lab.landed("other", {"page.txt": "theirs\n"})
    lab.call("sync", path)
    lab.commit(path, {"page.txt": "mine\n"})
    assert lab.land(path)["state"] == "landed"


def test_a_gate_may_touch_a_file_whatever_diff_is_told(lab):
    prefer(lab, diff_autoRefreshIndex="false")
    files = {".gitattributes": "*.bat eol=crlf\n", "a.bat": "a\n"}
    lab.create(files | {"gate.sh": "touch -t 200001010000 a.bat"}).serve().landed("a", {"a": "a"})


def test_a_reviewer_sees_the_true_diff(lab):
    prefer(lab, attr_tree="HEAD", safe_bareRepository="explicit")
    answer = '{"verdict": "pass", "findings": []}'
    review = f"""cat > "$SWITCHES/prompt"; echo '{answer}'"""
    roles = (
        f"[agents.r]\nclient = 'command'\ncommand = '''{review} '''\n[roles]\nreviewers = ['r']\n"
    )
    lab.create(
        {".gitattributes": "*.py -diff\n", "Docs/a": "a", "docs/a": "a"}, CONFIG + roles
    ).serve()
    path = lab.task("a", {"docs/new.py": "hidden\n"})
    lab.git("config", "core.ignoreCase", "true")
    lab.git("config", "--worktree", "core.ignoreCase", "false", cwd=path)
    assert lab.land(path)["state"] == "landed"
    assert "+++ b/docs/new.py\n@@ -0,0 +1 @@\n+hidden" in (lab.switches / "prompt").read_text()
