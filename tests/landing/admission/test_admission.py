"""The rules on what may land, each with the ordinary change that it must let through."""

import json
import os

import pytest

from agents_shim.client import Client
from agents_shim.place import locate

from support.lab import CONFIG, article, eventually, needs, settings, write


def reason_for(lab, path):
    """Return why it was refused, whether at once or by the queue."""
    answer = lab.call("submit", path)
    return answer["error"]["code"] if answer["exit"] else lab.wait(path)["reason"]


def head(lab, path):
    return lab.git("rev-parse", "HEAD", cwd=path)


def test_a_copied_file_and_an_installed_folder_are_refused(lab):
    lab.create(config=settings(copy=[".env"]))
    write(lab.repo, {".env": "PORT=1\n"})
    path = lab.serve().task("copied")
    lab.git("add", "-f", ".env", cwd=path)
    lab.commit(path, {})
    assert reason_for(lab, path) == "local_file"
    installed = {"node_modules/.package-lock.json": "{}", "node_modules/a/index.js": ""}
    assert reason_for(lab, lab.task("installed", installed)) == "local_file"


def test_a_change_that_stops_ignoring_what_the_set_up_makes_is_held(lab):
    lab.create(config=settings(setup="mkdir -p build && touch build/out")).serve()
    careless = lab.task("careless", {".gitignore": "*.log\n", "build/out": None})
    assert reason_for(lab, careless) == "unignores_local_file"
    assert lab.outcome("reworded", {".gitignore": "*.log\n/build\n"}) == "landed"


@pytest.mark.parametrize(
    ("destination", "reason"),
    [("/etc/hosts", "outside_link"), ("../../out", "outside_link"), ("../page.txt", None)],
)
def test_a_link_may_not_leave_the_repository(served, destination, reason):
    path = served.task("link", {"docs/a": "a"})
    os.symlink(destination, path / "docs/link")
    served.commit(path, {})
    assert reason_for(served, path) == reason


def test_a_nested_repository_needs_a_submodule_entry(served):
    path = served.task("scaffold")
    served.git("init", "-q", "app", cwd=path)
    served.commit(path / "app", {"index.js": ""})
    served.commit(path, {})
    assert reason_for(served, path) == "nested_repository"


def test_names_that_clash_are_refused_but_a_change_of_case_is_not(served):
    served.landed("first", {"caf\u00e9/a": "a"})
    assert reason_for(served, served.task("form", {"cafe\u0301/b": "b"})) == "name_clash"
    assert reason_for(served, served.task("case", {"Page.txt": "x"})) == "name_clash"
    assert served.outcome("rename", {"page.txt": None, "Page.txt": "title\n"}) == "landed"


def test_a_large_file_and_a_known_secret_wait_for_the_operator(lab):
    lab.env["ACME_API_KEY"] = secret = "sk-0123456789abcdef"
    lab.create().serve()
    large = lab.task("large", {"dump": bytes(50_000_001)})
    assert reason_for(lab, large) == "large_file"
    outcome = lab.land(lab.task("leak", {"settings.py": f"KEY = '{secret}'"}))
    assert (outcome["state"], outcome["reason"]) == ("held", "known_secret")
    assert secret not in json.dumps(outcome)
    lab.operator("approve", "large")
    assert lab.wait(large)["state"] == "landed"


@needs("npm", "make")
def test_the_gate_is_protected_through_every_level_and_ordinary_edits_are_not(lab):
    def package(test="make check", **more):
        return json.dumps({"scripts": {"test": test, **more}}, indent=2)

    makefile = "check:\n\tsh scripts/check.sh\n"
    files = {"package.json": package(), "Makefile": makefile, "scripts/check.sh": "test ! -e bad"}
    lab.create(files, settings("npm test")).serve()
    switched_off = {
        "script": {"package.json": package("true")},
        "recipe": {"Makefile": "check:\n\ttrue\n"},
        "shell": {"scripts/check.sh": "true"},
    }
    for name, change in switched_off.items():
        assert reason_for(lab, lab.task(name, change)) == "changes_gate"
    ordinary = {"package.json": package(start="node ."), "Makefile": f"{makefile}docs:\n\ttrue\n"}
    assert lab.outcome("ordinary", ordinary) == "landed"


def test_the_operator_reads_and_approves_one_commit(lab):
    lab.create(config=f'{CONFIG}[queue]\nprotected = ["*"]\n').serve()
    path = lab.task("edit", {"page.txt": "first\n"})
    lab.land(path)
    seen = lab.operator("diff", "edit")
    assert "-title\n+first" in seen["diff"]
    lab.commit(path, {"page.txt": "second\n"})
    lab.land(path)
    for stale in ("edit", seen["next"].split()[-1]):
        assert lab.operator("approve", stale)["error"]["code"] == "replaced"
    shown = lab.run("coordinatord", "diff", "edit").stdout
    assert "+second" in shown
    assert lab.operator("approve", shown.split()[-1])["exit"] == 0
    assert (lab.wait(path)["state"], lab.read("page.txt")) == ("landed", b"second\n")


def test_work_that_builds_on_another_task_follows_it_by_itself(served):
    below, above = served.task("below", {"a": "a"}), served.task("above")
    served.git("merge", "-q", head(served, below), cwd=above)
    served.commit(above, {"b": "b"})
    assert reason_for(served, above) == "foreign_commits"
    served.submit(below)
    assert served.wait(above)["state"] == "landed"
    assert served.history()[:2] == ["Change something", "Work on below"]


def test_the_operators_unpushed_commit_is_held_even_after_a_rebase(served):
    served.commit(served.repo, {"private": "notes"})
    path = served.task("agent", {"a": "a"})
    served.git("rebase", "-q", "main", cwd=path)
    served.landed("other", {"b": "b"})
    served.git("rebase", "-q", "origin/main", cwd=path)
    assert reason_for(served, path) == "foreign_commits"


def test_an_amend_after_a_landing_lands_its_removals(served):
    path = served.landed("twice", {"a": "one\ntwo\n", "scratch": "x"})
    write(path, {"a": "one\n", "scratch": None})
    served.git("commit", "-qa", "--amend", "--no-edit", cwd=path)
    assert served.land(path)["state"] == "landed"
    assert served.read("a") == b"one\n" and "scratch" not in served.files()


def test_a_merge_of_a_release_branch_stays_a_merge(served):
    other = served.clone()
    served.commit(other, {"fix": "x"})
    served.git("push", "-q", "origin", "HEAD:release", cwd=other)
    path = served.task("forward", {"a": "a"})
    served.git("pull", "-q", "--no-rebase", "--no-edit", "origin", "release", cwd=path)
    assert served.land(path)["state"] == "landed"
    served.git("merge-base", "--is-ancestor", "release", "main", cwd=served.remote)


def test_a_cherry_picked_article_gets_one_number(served):
    author, copier = served.task("author", article("cats")), served.task("copier", {"b": "b"})
    served.git("cherry-pick", head(served, author), cwd=copier)
    assert [each["state"] for each in served.burst([author, copier])] == ["landed", "landed"]
    assert served.files("posts") == ["posts/sp-152-cats.md"]


def test_an_agent_cannot_replace_its_spec_or_end_another_task(served):
    mine, _ = served.task("mine", spec="Fix the login"), served.task("theirs", {"a": "a"})
    assert served.call("start", mine, name="mine", spec="Anything")["exit"] == 1
    assert served.call("finish", mine, name="theirs", force=True)["exit"] == 1
    assert served.call("cancel", mine, name="theirs")["exit"] == 1


def test_skipping_ci_needs_every_commit_of_a_squash_to_ask_for_it(lab):
    path = lab.create().serve().task("mixed")
    lab.commit(path, {"README": "x"}, "Fix a typo [skip ci]")
    lab.commit(path, {"code": "x"}, "Change the code")
    lab.land(path)
    assert "skip ci" not in lab.history("%B")[0]


def test_the_queue_settles_two_changelog_entries_and_says_so(lab):
    lab.create({"CHANGELOG.md": "# Changes\n\n- Old\n"}).serve()
    paths = [lab.task(n, {"CHANGELOG.md": f"# Changes\n\n- New {n}\n- Old\n"}) for n in "abc"]
    assert "merged a conflict in CHANGELOG.md" in lab.burst(paths)[2]["lines"][0]
    assert lab.read("CHANGELOG.md") == b"# Changes\n\n- New a\n- New b\n- New c\n- Old\n"


def test_new_work_on_an_older_commit_takes_nothing_back(served):
    path = served.landed("twice", {"feature": "x", "page.txt": "title\nfeature\n"})
    served.git("reset", "-q", "--hard", "HEAD~", cwd=path)
    write(path, {"page.txt": "other\ntitle\n"})
    served.git("commit", "-qam", "Other work", "--date=2001-01-01", cwd=path)
    assert reason_for(served, path) == "rewritten_history"


def test_undoing_a_merge_takes_back_nothing_of_the_other_task(served):
    other, path = served.task("other", {"b": "b"}), served.task("mine", {"a": "a"})
    served.git("merge", "--no-edit", head(served, other), cwd=path)
    served.burst([other, path])
    served.git("reset", "-q", "--hard", "HEAD~", cwd=path)
    served.commit(path, {"a": "more"})
    assert reason_for(served, path) == "rewritten_history"


def test_sync_keeps_a_reset(served):
    path = served.landed("twice", {"a": "a"})
    served.commit(path, {"debug": "x"})
    served.land(path)
    served.git("reset", "-q", "--hard", "HEAD~", cwd=path)
    served.call("sync", path)
    assert served.land(path)["state"] == "landed" and "debug" not in served.files()


def test_the_printed_cure_keeps_every_commit_of_the_tasks_own(served):
    path, helper = served.task("mine", {"first": "x"}), served.task("helper")
    served.git("merge", head(served, path), cwd=helper)
    served.commit(helper, {"help": "x"}, "Help")
    served.git("merge", head(served, helper), cwd=path)
    served.commit(path, {"second": "x"})
    served.run("sh", "-c", served.land(path)["next"].split("`")[1], cwd=path)
    assert served.land(path)["state"] == "landed"
    assert {"first", "second", "help"} & {*served.files()} == {"first", "second"}


@pytest.mark.parametrize("is_queued", [False, True])
def test_an_earlier_targets_commits_do_not_land_on_the_next(lab, is_queued):
    lab.create().git("push", "-q", "origin", "main:release")
    path = lab.serve().task("fix", {"fix": "x"})
    lab.landed("feature", {"feature": "x"})
    lab.call("sync", path)
    lab.call("pause")
    if is_queued:
        lab.submit(path)
    lab.configure(CONFIG.replace('"main"', '"release"'))
    eventually(lambda: "release" in lab.call("status")["target"])
    lab.call("resume")
    if not is_queued:
        lab.submit(path)
    # The daemon would wait for an hour, so only the hold can end the wait before the client does.
    impatient = Client(locate(str(path)), limit=60)
    assert impatient.call("wait")["reason"] == "foreign_commits"


def test_abandoned_work_lands_only_if_it_is_taken_up_by_name(served):
    below, above = served.task("below", {"a": "a"}), served.task("above")
    served.git("merge", head(served, below), cwd=above)
    served.commit(above, {"b": "b"})
    saved = served.call("finish", name="below", force=True)["saved"]
    assert reason_for(served, above) == "foreign_commits"
    heir = served.task("heir")
    served.git("merge", saved, cwd=heir)
    assert served.land(heir)["state"] == "landed"


def test_work_follows_a_task_that_was_rebased_before_it_landed(served):
    below, above = served.task("below", article("ants")), served.task("above")
    served.git("merge", head(served, below), cwd=above)
    served.commit(above, {"b": "b"})
    served.landed("other", {"c": "c"})
    served.git("rebase", "-q", "origin/main", cwd=below)
    assert [each["state"] for each in served.burst([below, above])] == ["landed", "landed"]
    assert served.files("posts") == ["posts/sp-152-ants.md"]


def test_a_copy_of_an_article_that_was_then_amended_gets_no_second_number(served):
    author, copier = served.task("author", article("ants")), served.task("copier", {"b": "b"})
    served.git("cherry-pick", head(served, author), cwd=copier)
    write(author, {name: f"{text}More.\n" for name, text in article("ants").items()})
    served.git("commit", "-qa", "--amend", "--no-edit", cwd=author)
    served.burst([author, copier])
    assert served.files("posts") == ["posts/sp-152-ants.md"]


def test_cancelling_a_held_commit_does_not_pass_its_approval_on(served):
    path = served.task("edit", {"gate.sh": "# A note\n"})
    served.land(path)
    served.call("cancel", path, name="edit")
    served.commit(path, {"gate.sh": "exit 0\n"})
    served.land(path)
    assert served.operator("approve", "edit")["error"]["code"] == "replaced"


def test_half_a_conflict_is_refused_and_a_moved_example_is_not(lab):
    example = "```\n<<<<<<< HEAD\n=======\n>>>>>>> main\n```\n"
    lab.create({"old.md": example}).serve()
    assert lab.outcome("move", {"old.md": None, "new.md": example}) == "landed"
    half = lab.task("half", {"page.txt": "<<<<<<< HEAD\na\n=======\nb\n"})
    assert reason_for(lab, half) == "conflict_markers"


def test_finish_refuses_to_destroy_a_repository_in_a_tracked_folder(lab):
    path = lab.create({"app/a": "a"}).serve().task("nested")
    lab.git("init", "-q", cwd=path / "app")
    lab.commit(path / "app", {})
    assert lab.call("finish", name="nested")["error"]["code"] == "unlanded_work"


def test_a_link_to_a_draft_is_numbered_in_a_file_that_explains_placeholders(lab):
    note = "Name drafts SP-PENDING.\n"
    lab.create({"posts/README.md": note}).serve()
    lab.landed("a", article("ants") | {"posts/README.md": f"{note}[x](sp-pending-ants.md)\n"})
    assert lab.read("posts/README.md").decode() == f"{note}[x](sp-152-ants.md)\n"


def test_an_edit_that_another_task_made_in_a_merge_commit_is_not_landed_for_it(served):
    lender, borrower = served.task("lender"), served.task("borrower")
    served.landed("other", {"other": "x"})
    served.git("merge", "--no-ff", "--no-commit", "origin/main", cwd=lender)
    served.commit(lender, {"slipped in": "x"}, "Merge")
    served.git("merge", head(served, lender), cwd=borrower)
    served.commit(borrower, {"mine": "x"})
    assert reason_for(served, borrower) == "foreign_commits"


@pytest.mark.parametrize(
    "fold",
    ["git commit -qa --amend --no-edit", "git reset --soft origin/main; git commit -qam All"],
)
def test_an_amend_or_a_squash_does_not_make_anothers_work_the_tasks_own(served, fold):
    below = served.task("below", {"page.txt": "title\nbelow\n"})
    above = served.task("above", from_task="below")
    write(above, {"page.txt": "above\ntitle\nbelow\n"})
    served.run("sh", "-ec", fold, cwd=above)
    assert reason_for(served, above) == "foreign_commits"
    served.submit(below)
    assert served.wait(above)["state"] == "landed"
    assert served.read("page.txt") == b"above\ntitle\nbelow\n"


def test_work_of_another_task_that_a_reset_has_dropped_is_not_held(served):
    served.task("below", {"page.txt": "title\nbelow\n"})
    above = served.task("above", from_task="below")
    served.git("reset", "--hard", "origin/main", cwd=above)
    served.commit(above, {"page.txt": "title\nabove\n"})
    assert served.land(above)["state"] == "landed"


def test_abandoned_work_is_held_even_after_a_rebase(served):
    served.task("below", {"a": "a"})
    above = served.task("above", {"b": "b"}, from_task="below")
    served.landed("other", {"c": "c"})
    served.git("rebase", "origin/main", cwd=above)
    served.call("finish", name="below", force=True)
    assert reason_for(served, above) == "foreign_commits"


def test_a_new_environment_file_with_a_secret_is_held_and_an_example_is_not(lab):
    lab.create({".gitignore": ""}).serve()
    line = "API_TOKEN=q7Zr81xKw0Pd93\n"
    assert lab.land(lab.task("leak", {"web/.env": line}))["reason"] == "known_secret"
    assert lab.outcome("example", {".env.example": line}) == "landed"


def test_an_amend_does_not_bring_back_an_article_that_was_deleted_since(served):
    path = served.landed("writer", article("ants"))
    served.landed("editor", {"posts/sp-152-ants.md": None})
    write(path, {"page.txt": "more\n"})
    served.git("commit", "-qa", "--amend", "--no-edit", cwd=path)
    assert served.land(path)["state"] == "landed"
    assert (served.files("posts"), served.read("page.txt")) == ([], b"more\n")


def test_a_copy_of_a_draft_gets_no_new_number_after_its_article_was_deleted(served):
    author, copier = served.task("author", article("ants")), served.task("copier", {"b": "b"})
    served.git("cherry-pick", head(served, author), cwd=copier)
    served.land(author)
    served.landed("editor", {"posts/sp-152-ants.md": None})
    assert reason_for(served, copier) == "duplicate_ticket"
    served.commit(copier, {"posts/sp-pending-ants.md": None} | article("ants", "SP-152"))
    assert served.land(copier)["tickets"] == ["SP-152"]


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_a_new_draft_may_have_the_name_of_an_article_that_its_task_deleted(lab, strategy):
    lab.create(config=f'{CONFIG}[queue]\nstrategy = "{strategy}"\n').serve()
    path = lab.landed("author", article("ants"))
    lab.call("sync", path)
    lab.commit(path, {"posts/sp-152-ants.md": None})
    assert lab.land(path)["state"] == "landed"
    rewritten = {name: f"{text}From scratch.\n" for name, text in article("ants").items()}
    lab.commit(path, rewritten, "Start again")
    assert lab.land(path)["tickets"] == ["SP-153"]


@pytest.mark.parametrize(("pull", "removes_again"), [("--rebase", True), ("--no-rebase", False)])
def test_an_agent_is_told_when_a_pull_undoes_what_its_amend_removed(served, pull, removes_again):
    path = served.landed("twice", {"a": "a", "scratch": "x"})
    write(path, {"scratch": None, "page.txt": "more\n"})
    served.git("commit", "-qa", "--amend", "--no-edit", cwd=path)
    served.git("pull", "-q", "--no-edit", pull, "origin", "main", cwd=path)
    error = served.call("submit", path)["error"]
    assert error["code"] == "rewritten_history" and "scratch" in error["message"]
    if removes_again:
        served.commit(path, {"scratch": None})
    assert served.land(path)["state"] == "landed"
    assert ("scratch" in served.files()) != removes_again


def test_a_secret_from_an_environment_file_is_hidden_in_output_and_messages(lab):
    secret = "q7Zr81xKw0Pd93"
    write(
        lab.create(config=settings("cat .env; test ! -e bad", copy=[".env"])).repo,
        {".env": f"API_TOKEN={secret}\n"},
    )
    path = lab.serve().task("talkative")
    lab.commit(path, {"a": "a"}, f"Log in with {secret}")
    assert lab.land(path)["state"] == "landed"
    assert lab.history()[0] == "Log in with ***"
    assert lab.land(lab.task("bad", {"bad": ""}))["output"].startswith("API_TOKEN=***")
