"""What agents and the operator do to the shared repository cannot change what lands, or where."""

import pytest

from support.lab import CONFIG, Lab, article, eventually, settings, write

NO_SECRETS = "#!/bin/sh\n! git diff --cached --name-only | grep secret\n"


def attention(lab):
    return " ".join(item["text"] for item in lab.call("status")["attention"])


def is_commit_refused(lab, folder):
    write(folder, {"secret": "x"})
    lab.git("add", "secret", cwd=folder)
    return lab.run("git", "commit", "-m", "Oops", cwd=folder).returncode != 0


def test_a_changed_remote_and_identity_count_only_once_the_operator_accepts_them(served):
    fork = served.root / "fork.git"
    served.git("clone", "-q", "--bare", served.remote, fork)
    path = served.task("meddler", {"a": "a"})
    served.git("remote", "set-url", "--push", "origin", fork, cwd=path)
    served.git("config", "user.email", "agent@example.invalid", cwd=path)
    served.crash().serve()
    assert served.land(path)["state"] == "landed"
    assert served.history("%ce")[0] == "test@example.invalid"
    assert "a" in served.files()
    assert "remote.origin.pushurl, user.email" in attention(served)
    served.git("config", "--unset", "remote.origin.pushurl")
    served.operator("accept", "git-settings")
    served.landed("next", {"b": "b"})
    assert (served.history("%ce")[0], attention(served)) == ("agent@example.invalid", "")


def test_a_change_made_while_no_task_is_live_needs_no_approval(served):
    served.git("config", "user.email", "new@example.invalid")
    served.landed("first", {"a": "a"})
    assert served.history("%ce")[0] == "new@example.invalid"


def test_a_shallow_fetch_changes_neither_merges_nor_generators_nor_sync(lab):
    count = '[[generated]]\npaths = ["count"]\nrun = "git rev-list --count HEAD > count"\n'
    lab.create(config=CONFIG + count).serve()
    slow, syncing = lab.task("slow", article("ants")), lab.task("syncing", {"b": "b"})
    lab.landed("first", article("bees"))
    lab.git("fetch", "-q", "--depth=1", "origin", cwd=slow)
    assert lab.land(slow)["state"] == "landed"
    assert lab.read("count") == b"3\n"
    assert lab.call("sync", syncing)["exit"] == 0
    assert lab.land(syncing)["state"] == "landed"


def test_a_shallow_clone_is_gated_with_its_whole_history(lab):
    lab.create(config=settings("git rev-parse HEAD~2")).push_from_outside({"second": "x"})
    lab.git("clone", "-q", "--depth=1", f"file://{lab.remote}", "shallow", cwd=lab.root)
    lab.repo = lab.root / "shallow"
    assert lab.serve().outcome("first", {"a": "a"}) == "landed"


def test_a_replace_ref_does_not_hide_a_broken_file_from_the_gate(lab):
    path = lab.create(config=settings("grep title page.txt")).serve().task("t", {"page.txt": "no"})
    lab.git("replace", *lab.git("rev-parse", "HEAD:page.txt", "HEAD~:page.txt", cwd=path).split())
    assert lab.land(path)["state"] == "rejected"


def test_attributes_of_another_task_do_not_settle_a_conflict(served):
    late = served.task("late", {"page.txt": "late\n"})
    write(served.repo, {".git/info/attributes": "* merge=union\n"})
    served.landed("early", {"page.txt": "early\n"})
    assert served.land(late)["reason"] == "conflict"


def test_the_pre_push_hook_sees_the_pushed_files_and_leaves_the_operators_alone(lab):
    lab.create().hook("pre-push", "touch was-here; ! grep TODO page.txt", lab.repo / ".git")
    write(lab.serve().repo, {"page.txt": "TODO"})
    assert lab.outcome("good", {"a": "a"}) == "landed"
    assert lab.land(lab.task("sloppy", {"page.txt": "TODO"}))["reason"] == "push_refused"
    assert not (lab.repo / "was-here").exists()


def test_the_pre_commit_hook_judges_what_numbering_made(lab):
    hook = "! git diff --cached --name-only | grep 'sp-[0-9]*-weak'"
    lab.create().hook("pre-commit", hook, lab.repo / ".git")
    paths = [lab.serve().task("weak", article("weak")), lab.task("strong", article("strong"))]
    weak, strong = lab.burst(paths)
    assert (weak["state"], weak["gate"], strong["tickets"]) == (
        "rejected",
        "pre-commit hook",
        ["SP-152"],
    )


def test_the_pre_commit_hook_judges_merged_code_but_not_a_merged_changelog(lab):
    lab.create({"CHANGELOG.md": "- Old.\n", "a.py": "old = 0\n"})
    lab.hook("pre-commit", "! git diff --cached | grep '^ .*first'", lab.repo / ".git")
    changes = {
        "first": {"CHANGELOG.md": "- Old.\n- The first.\n", "a.py": "old = 0\nfirst = 1\n"},
        "prose": {"CHANGELOG.md": "- Old.\n- Another.\n"},
        "code": {"a.py": "old = 0\nanother = 2\n"},
    }
    lab.serve()
    _, prose, code = lab.burst([lab.task(name, files) for name, files in changes.items()])
    assert (prose["state"], code.get("gate")) == ("landed", "pre-commit hook")


def test_a_pre_commit_hook_that_refuses_everything_blames_nobody(lab):
    lab.create().hook("pre-commit", 'test ! -e "$SWITCHES/outage"', lab.repo / ".git")
    path = lab.serve().task("ants", article("ants"))
    lab.switch("outage")
    lab.submit(path)
    lab.blocked_by("target_red")
    lab.switch("outage", False)
    assert lab.wait(path)["state"] == "landed"


@pytest.mark.parametrize(
    "install",
    [
        'ln -sf "$PWD/hooks/pre-commit" "$(git rev-parse --git-path hooks)/pre-commit"',
        'git config core.hooksPath "$PWD/hooks"; git config --global left.behind true',
    ],
)
def test_a_set_up_installs_hooks_for_its_task_and_for_nobody_else(lab, install):
    lab.create({"hooks/pre-commit": NO_SECRETS}, settings(setup=install)).serve()
    before = lab.git("config", "--list")
    lab.landed("first", {"a": "a"})
    assert is_commit_refused(lab, lab.task("second"))
    assert lab.git("config", "--list") == before
    assert not is_commit_refused(lab, lab.repo)


@pytest.mark.parametrize("folder", ["build/hooks", "not-ignored", "../outside"])
def test_the_operators_hooks_run_in_tasks_wherever_they_lie(lab, folder):
    write(lab.create().repo, {f"{folder}/pre-commit": NO_SECRETS})
    lab.git("config", "core.hooksPath", folder)
    path = lab.serve().task("agent")
    assert lab.git("status", "--porcelain", cwd=path) == ""
    assert is_commit_refused(lab, path)


def with_submodules(lab, *names):
    lab.create(config=settings("test -e used/version; git -C used log"))
    for name in names:
        lab.git("init", "-qb", "main", name, cwd=lab.root)
        lab.commit(lab.root / name, {"version": "1"})
        lab.git("submodule", "add", "-q", f"../{name}")
    lab.commit(lab.repo, {})
    lab.git("push", "-q")


def test_tasks_and_slots_get_the_operators_submodules_without_their_remotes(lab):
    with_submodules(lab, "used", "unused")
    lab.git("submodule", "deinit", "-q", "unused")
    for name in ("used", "unused"):
        (lab.root / name).rename(lab.root / f"{name}-away")
    before = lab.serve().git("config", "--list")
    path = lab.landed("first", {"a": "a"})
    assert [(path / name / "version").exists() for name in ("used", "unused")] == [True, False]
    assert lab.git("remote", "get-url", "origin", cwd=path / "used") == str(lab.root / "used")
    assert lab.git("config", "--list") == before


def test_a_submodule_that_lands_later_is_checked_out(lab):
    with_submodules(lab, "used")
    lab.git("clone", "-q", "used", "new", cwd=lab.root)
    path = lab.serve().task("add")
    lab.git("submodule", "add", "-q", "../new", cwd=path)
    lab.commit(path, {})
    assert lab.land(path)["state"] == "landed"
    assert (lab.task("next") / "new/version").exists()


def test_two_repositories_never_share_ports(served):
    other = Lab(served.root / "second")
    other.env = served.env
    try:
        tasks = [each.call("start", name="t") for each in (served, other.create().serve())]
    finally:
        other.close()
    first, second = sorted(int(task["env"]["COORDINATORD_PORT"]) for task in tasks)
    assert second - first >= 10


@pytest.mark.parametrize(
    ("refusal", "committer"),
    [("Down for maintenance", "test"), ("The committer's email is not allowed", "other")],
)
def test_a_refused_push_puts_a_new_identity_in_force_only_if_it_asks_for_one(
    served, refusal, committer
):
    served.hook("pre-receive", f'echo "{refusal}"; exit 1')
    path = served.submit(served.task("first", {"a": "a"}))
    served.blocked_by("push_forbidden")
    served.git("config", "user.email", "other@example.invalid", cwd=path)
    last = served.task("second", {"b": "b"})
    (served.remote / "hooks/pre-receive").unlink()
    assert served.land(last)["state"] == "landed"
    assert served.history("%ce")[0] == f"{committer}@example.invalid"


def test_one_agents_shallow_fetch_does_not_spoil_anothers_amend(served):
    served.landed("first", {"a": "a"})
    amending, fetching = served.task("amending"), served.task("fetching")
    served.git("fetch", "-q", "--depth=1", "origin", cwd=fetching)
    eventually(lambda: served.git("rev-parse", "--is-shallow-repository") == "false", 20)
    served.git("commit", "-q", "--amend", "-m", "Reworded", cwd=amending)
    assert served.git("rev-list", "--count", "HEAD", cwd=amending) == "2"
