"""Nothing that one run leaves in a workspace can change the verdict of another."""

import pytest

from support.lab import eventually, settings, write

COUNTED_SET_UP = 'mkdir -p build/deps; echo 1 > build/deps/lib; echo ran >> "$SWITCHES/setups"'
# What a run may leave behind, and a check that passes only if the next run does not see it.
LEFTOVERS = {
    "an ignored file": ("mkdir -p build; touch build/old", "test ! -e build/old"),
    "an empty folder": ("mkdir -p new/folder", "test ! -e new"),
    "a nested repository": ("git init -q nested", "test ! -e nested"),
    "an added dependency": ("touch build/deps/extra", "test ! -e build/deps/extra"),
    "a deleted dependency": ("rm build/deps/lib", "test -e build/deps/lib"),
    "a dependency edited in place": (
        "cp -p build/deps/lib old; echo 2 > build/deps/lib; touch -r old build/deps/lib",
        "grep -q 1 build/deps/lib",
    ),
    "a hidden edit": (
        "git update-index --skip-worktree page.txt; echo edited > page.txt",
        "grep -q title page.txt",
    ),
    "a git setting": ("git config left.behind true", "! git config left.behind"),
    "a tag": ("git tag left", 'test -z "$(git tag)"'),
    "a cut history": ("git rev-parse HEAD > .git/shallow", "git rev-parse HEAD~"),
    "a deleted git folder": ("rm -rf .git", "git rev-parse HEAD~"),
    "a temporary file": ('touch "$TMPDIR/left"', 'test ! -e "$TMPDIR/left"'),
}


def set_ups(lab):
    return len(lab.gate_runs("setups"))


def test_no_leftover_of_a_run_is_seen_by_the_next(lab):
    checks = "\n".join(
        f"{check} || {{ echo '{name}'; exit 1; }}" for name, (_, check) in LEFTOVERS.items()
    )
    gate = f"{checks}\ntest ! -e mess.sh || {{ sh mess.sh && echo made a mess; exit 1; }}\n"
    lab.create({"gate.sh": gate}, settings(setup=COUNTED_SET_UP, lockfiles=[])).serve()
    messy, tidy = lab.task("messy"), lab.task("tidy")
    for name, (mess, _) in LEFTOVERS.items():
        lab.commit(messy, {"mess.sh": mess})
        assert lab.call("check", messy)["output"].endswith("made a mess")
        lab.commit(tidy, {"note": name})
        answer = lab.call("check", tidy)
        assert answer["state"] == "passed", answer


def test_a_set_up_is_reused_while_its_inputs_are_unchanged(lab):
    config = settings("test -e build/deps/lib", setup=COUNTED_SET_UP, lockfiles=["deps.lock"])
    lab.create({"deps.lock": "1"}, config).serve()
    files = [{"a": "a"}, {"b": "b"}, {"deps.lock": "2"}]
    paths = [lab.task(f"task {at}", each) for at, each in enumerate(files)]
    counts = [(lab.land(path)["state"], set_ups(lab)) for path in paths]
    assert counts == [("landed", 4), ("landed", 4), ("landed", 5)]


def test_a_set_up_with_unknown_inputs_runs_again_from_clean(lab):
    config = settings("test -e build/a", setup="mkdir -p build; cp schema/* build")
    lab.create({"schema/a": "a"}, config).serve().landed("first", {"x": "x"})
    assert lab.outcome("rename", {"schema/a": None, "schema/b": "a"}) == "rejected"


def test_a_change_that_breaks_the_set_up_does_not_land_even_if_no_gate_is_due(lab):
    config = settings(setup="sh setup.sh").replace("[worktree]", 'paths = ["src"]\n[worktree]')
    lab.create({"setup.sh": "true"}, config).serve()
    assert lab.land(lab.task("careless", {"setup.sh": "false"}))["gate"] == "worktree.setup"


def test_the_target_is_called_red_only_in_a_slot_made_from_nothing(lab):
    gate = "test ! -e build/poison && { test ! -e bad || { mkdir build; >build/poison; false; }; }"
    lab.create({"gate.sh": gate}, settings(keep=["build/"])).serve()
    assert lab.outcome("bad", {"bad": "x"}) == "rejected"
    assert lab.outcome("good", {"good": "x"}) == "landed"
    assert lab.entries("blocked") == []


def test_a_control_runs_the_gates_that_build_what_the_failing_one_needs(lab):
    build = '[[gate]]\nname = "build"\nrun = "mkdir build; touch build/app"\n'
    lab.create(config=build + settings("test -e build/app; test ! -e bad")).serve()
    assert lab.outcome("bad", {"bad": "x"}) == "rejected"


@pytest.mark.parametrize("run", ["test ! -e bad | cat", "test ! -e bad\necho done"])
def test_a_failing_step_fails_the_gate(lab, run):
    assert lab.create(config=settings(run)).serve().outcome("bad", {"bad": "x"}) == "rejected"


def test_a_gate_sees_the_history_branches_and_tags_of_a_fresh_clone(lab):
    gate = 'test "$(git tag)" = v1; git describe --tags; git diff --quiet origin/main main'
    lab.create(config=settings(gate)).git("tag", "v1")
    lab.git("push", "-q", "--tags")
    lab.git("tag", "not-pushed")
    assert lab.serve().outcome("first", {"a": "a"}) == "landed"


def test_a_checked_candidate_lands_on_its_remembered_pass(served):
    path = served.task("checked", {"a": "a"})
    assert served.call("check", path)["state"] == "passed"
    assert (served.land(path)["state"], len(served.gate_runs())) == ("landed", 1)


def test_a_pass_is_not_remembered_for_another_commit_message(lab):
    lab.create(config=settings("test -z $(git log -1 --format=%s | grep Banned)")).serve()
    path = lab.task("reworded", {"a": "a"})
    assert lab.call("check", path)["state"] == "passed"
    lab.git("commit", "--amend", "-qm", "Banned", cwd=path)
    assert lab.land(path)["state"] == "rejected"


def test_a_copied_file_that_changes_during_a_run_has_the_candidate_gated_again(lab):
    lab.create(config=settings("sh gate.sh; test ! -e sloppy || grep lax .env", copy=[".env"]))
    write(lab.repo, {".env": "lax"})
    lab.serve().switch("hold")
    path = lab.submit(lab.task("sloppy", {"sloppy": "x"}))
    eventually(lab.gate_runs)
    write(lab.repo, {".env": "strict"})
    lab.switch("hold", False)
    assert lab.wait(path)["state"] == "rejected"


def test_a_program_in_the_operators_checkout_is_not_found_in_place_of_the_candidates(lab):
    lab.create({"bin/tool": "#!/bin/sh\n"}, settings("tool"))
    lab.env["PATH"] += f":{lab.repo}/bin"
    assert lab.serve().outcome("break", {"bin/tool": "#!/bin/sh\nfalse\n"}) == "rejected"


def test_new_attributes_apply_to_files_that_did_not_change(lab):
    lab.create(config=settings("test $(wc -c < page.txt) = 6")).serve().landed("a", {"a": "a"})
    assert lab.outcome("crlf", {".gitattributes": "page.txt eol=crlf\n"}) == "rejected"
