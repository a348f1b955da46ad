"""Gating and landing, and whose fault a failure is."""

import threading

import pytest

from support.lab import CONFIG, GATE, GATE_SCRIPT, TARGET, article, eventually, is_alive, write


def states(outcomes):
    return [outcome["state"] for outcome in outcomes]


def gate(name, run, more=""):
    return f'[[gate]]\nname = "{name}"\nrun = """{run}"""\n{more}\n'


def test_a_submission_lands_as_one_commit_with_its_author_messages_and_trailers(served):
    path = served.task("essay", series="SP")
    served.git("config", "author.name", "Writer")
    served.commit(path, {"posts/sp-152-a.md": "a"}, "Draft\n\nWhy.\n\nSigned-off-by: W <w@x>")
    served.commit(path, {"b": "b"}, "Polish\n\nTicket: SP-999")
    served.git("config", "--unset", "author.name")
    outcome = served.shim("submit", "--wait", cwd=path)
    assert (outcome["exit"], outcome["tickets"]) == (0, ["SP-152"])
    assert served.history("%H %an")[0] == f"{outcome['commit']} Writer"
    assert served.history("%B")[:-1] == [
        "Draft\n\nWhy.\n\nPolish\n\n> Ticket: SP-999\n\n"
        "Signed-off-by: W <w@x>\nTask: essay\nTicket: SP-152\n"
    ]
    assert served.tip_passed()
    assert served.git(
        "for-each-ref", "--contains", outcome["submitted_commit"], "refs/coordinatord"
    )


def test_the_merge_strategy_keeps_the_commits(lab):
    lab.create(config=CONFIG + '[queue]\nstrategy = "merge"\n').serve()
    outcomes = lab.burst([lab.task(name, {name: "x"}) for name in ("a", "b")])
    assert {outcome["submitted_commit"] for outcome in outcomes} <= set(lab.history("%H"))
    assert lab.tip_passed()


def test_what_lands_is_the_commit_that_was_submitted(served):
    served.switch("hold")
    path = served.submit(served.task("eager", {"a": "a"}))
    served.commit(path, {"later": "x"})
    served.switch("hold", False)
    assert served.wait(path)["state"] == "landed"
    assert "later" not in served.files()


def test_a_newer_submission_replaces_one_that_is_waiting(served):
    served.call("pause")
    path = served.submit(served.task("fickle", {"a": "1"}))
    assert served.call("submit", path)["id"] == 1
    served.commit(path, {"a": "2"})
    assert states(served.burst([path])) == ["landed"]
    assert [s["state"] for s in served.call("status")["submissions"]] == ["cancelled", "landed"]


@pytest.mark.parametrize("slots", [1, 3])
def test_only_the_bad_branches_of_a_batch_are_rejected(lab, slots):
    lab.create(config=CONFIG + f"[queue]\nslots = {slots}\n").serve()
    names = ["bad0", "a", "b", "c", "bad4", "bad5", "d", "e"]
    outcomes = lab.burst([lab.task(name, {name: "x"}) for name in names])
    assert states(outcomes) == ["rejected" if "bad" in name else "landed" for name in names]
    assert (outcomes[4]["reason"], outcomes[4]["output"]) == ("gate_failed", "bad4 is broken")
    assert "agents-shim submit" in outcomes[4]["next"]
    assert lab.tip_passed()


def test_the_second_of_a_clashing_pair_is_told_what_landed_ahead(served):
    salt, water = served.burst([served.task(name, {name: "x"}) for name in ("salt", "water")])
    assert (salt["state"], water["state"], water["landed_ahead"]) == (
        "landed",
        "rejected",
        ["salt"],
    )


def test_a_certain_conflict_is_reported_without_waiting_for_a_gate(served):
    late = served.task("late", {"page.txt": "late\n"})
    served.landed("early", {"page.txt": "early\n"})
    served.switch("hold")
    served.submit(served.task("slow", {"a": "a"}))
    outcome = served.land(late)
    assert (outcome["reason"], outcome["files"], outcome["exit"]) == ("conflict", ["page.txt"], 1)


def test_a_conflict_with_a_branch_that_is_then_rejected_is_no_conflict(served):
    first = served.task("first", {"page.txt": "first\n", "bad": "x"})
    second = served.task("second", {"page.txt": "second\n"})
    assert states(served.burst([first, second])) == ["rejected", "landed"]


def test_a_task_built_on_anothers_commits_lands_only_its_own(served):
    below, above = served.task("below", {"page.txt": "one\n"}), served.task("above")
    served.git("merge", "-q", served.git("rev-parse", "HEAD", cwd=below), cwd=above)
    served.commit(above, {"page.txt": "two\n"}, "Above")
    assert states(served.burst([below, above])) == ["landed", "landed"]
    assert served.history() == ["Above", "Work on below", "Begin"]


def test_a_flake_lands_and_is_counted(served):
    served.switch("flake")
    assert served.land(served.task("unlucky", {"a": "a"}))["flakes"] == 1
    assert served.call("status")["totals"] | {"queued": 0} == {
        "queued": 0,
        "held": 0,
        "landed": 1,
        "rejected": 0,
        "cancelled": 0,
        "flakes": 1,
    }


def test_a_red_target_blocks_until_a_submission_fixes_it(lab):
    lab.create({"bad": "x"}).serve()
    innocents = [lab.submit(lab.task(name, {name: "x"})) for name in "abc"]
    assert "bad is broken" in lab.blocked_by("target_red")["reason"]
    assert "blocked" in lab.wait(innocents[0], 0)["message"]
    assert "itself" in lab.call("check", lab.task("asker", {"d": "x"}))["message"]
    lab.landed("fix", {"bad": None})
    assert states(map(lab.wait, innocents)) == ["landed"] * 3
    assert lab.queue()["state"] == "running"


def test_pruning_unreachable_commits_blames_nobody(served):
    served.switch("hold")
    first = served.submit(served.task("first", {"a": "a"}))
    eventually(served.gate_runs)
    second = served.submit(served.task("second", {"b": "b"}))
    served.git("gc", "-q", "--prune=now")
    served.switch("hold", False)
    assert [(o["state"], o["flakes"]) for o in map(served.wait, (first, second))] == [
        ("landed", 0)
    ] * 2


def test_a_red_target_that_is_fixed_from_outside_resumes(lab):
    path = lab.create({"bad": "x"}).serve().submit(lab.task("innocent", {"a": "a"}))
    lab.blocked_by("target_red")
    lab.push_from_outside({"bad": None})
    assert lab.wait(path)["state"] == "landed"


def test_an_outage_under_a_target_known_to_be_green_blames_nobody(served):
    served.landed("first", {"a": "a"})
    served.switch("outage")
    path = served.submit(served.task("second", {"b": "b"}))
    served.blocked_by("target_red")
    served.switch("outage", False)
    assert served.wait(path)["state"] == "landed"


def test_a_missing_tool_blocks_until_it_is_installed(lab):
    lab.env["PATH"] += f":{lab.root}/bin"
    path = lab.create(config=TARGET + gate("lint", "linter")).serve().task("t", {"a": "a"})
    lab.submit(path)
    assert "not found" in lab.blocked_by("target_red")["reason"]
    write(lab.root, {"bin/linter": "#!/bin/sh\n"})
    assert lab.wait(path)["state"] == "landed"


def test_gates_run_in_order_and_skip_changes_that_they_do_not_cover(lab):
    note = 'echo {} >> "$SWITCHES/order" '
    gates = gate("all", note.format("all")) + gate("py", note.format("py"), 'paths = ["*.py"]')
    lab.create(config=TARGET + gates).serve()
    lab.landed("prose", {"a.md": "x"})
    lab.landed("code", {"src/deep/a.py": "x"})
    assert lab.gate_runs("order") == ["all", "all", "py"]


def test_a_hanging_gate_times_out_and_takes_its_children_with_it(lab):
    hang = 'test ! -e slow || { sleep 99 & echo $! >> "$SWITCHES/pids"; wait; }'
    lab.create(config=TARGET + gate("tests", hang, "timeout = 1")).serve()
    assert "timed out" in lab.land(lab.task("slow", {"slow": "x"}))["message"]
    assert not any(is_alive(int(pid)) for pid in lab.gate_runs("pids"))


@pytest.mark.parametrize("ending", ["cancel", "crash", "stop"])
def test_a_run_that_no_longer_matters_is_ended_whole(lab, ending):
    hang = 'sleep 99 & echo $! >> "$SWITCHES/pids"; wait'
    path = lab.create(config=TARGET + gate("tests", hang)).serve().task("t", {"a": "a"})
    lab.submit(path)
    grandchild = int(eventually(lambda: lab.gate_runs("pids"))[0])
    if ending == "cancel":
        assert lab.operator("cancel", "t")["state"] == "cancelled"
        assert lab.wait(path)["exit"] == 1
    elif ending == "crash":
        lab.crash().serve()
        assert not is_alive(grandchild)
    else:
        lab.operator("stop")
    eventually(lambda: not is_alive(grandchild))


def test_slots_run_side_by_side_with_their_own_numbers_and_ports(lab):
    note = 'echo $COORDINATORD_SLOT:$COORDINATORD_PORT >> "$SWITCHES/slots"; sh gate.sh'
    lab.create(config=TARGET + gate("tests", note) + "[queue]\nslots = 2\n").serve().switch("hold")
    for name in "ab":
        lab.submit(lab.task(name, {name: "x"}))
    eventually(lambda: sorted(lab.gate_runs("slots")) == ["0:20000", "1:20010"])


@pytest.mark.parametrize(("keep", "count"), [("[]", "1"), ('["build/cache"]', "2")])
def test_a_slot_keeps_the_named_caches_and_nothing_else(lab, keep, count):
    run = "test ! -e litter; test ! -e build/old; mkdir -p build; touch litter build/old; "
    run += 'echo x >> build/cache; wc -l < build/cache > "$SWITCHES/count" '
    lab.create(config=TARGET + gate("tests", run) + f"[worktree]\nkeep = {keep}\n").serve()
    for name in "ab":
        lab.landed(name, {name: "x"})
    assert lab.gate_runs("count") == [count]


def test_a_gate_that_edits_the_tree_has_not_tested_it(lab):
    lab.create(config=TARGET + gate("fix", "echo title > page.txt")).serve()
    assert "changed page.txt" in lab.land(lab.task("ugly", {"page.txt": "TITLE"}))["message"]


def test_a_gates_endless_output_is_cut_but_its_end_is_kept(lab):
    run = "test ! -e loud || { head -c 20000000 < <(yes $(seq -s y 30)); echo the end; false; }"
    lab.create(config=TARGET + gate("tests", run)).serve()
    assert lab.land(lab.task("loud", {"loud": "x"}))["output"].endswith("the end")
    logs = (lab.repo / ".git/coordinatord/runs").iterdir()
    assert 2**24 < max(log.stat().st_size for log in logs) < 2**24 + 2**18


def test_check_lands_nothing_and_spares_the_landing_its_run(served):
    bad, good = (
        served.task("bad", {"bad": "x"}),
        served.task("good", {"posts/sp-pending-a.md": "a"}),
    )
    failed = served.shim("check", cwd=bad)
    assert (failed["exit"], failed["output"]) == (1, "bad is broken")
    assert served.shim("check", cwd=good)["exit"] == 0
    assert len(served.history()) == 1
    assert served.land(good)["tickets"] == ["SP-152"]
    assert len(served.gate_runs()) == 2
    assert served.tip_passed()


def test_a_check_gives_way_to_the_queue(served):
    asker, lander, answers = served.task("asker", {"a": "a"}), served.task("lander", {"b": "b"}), []
    served.switch("hold")
    checking = threading.Thread(target=lambda: answers.append(served.call("check", asker)))
    checking.start()
    eventually(served.gate_runs)
    served.submit(lander)
    eventually(lambda: [run["tasks"] for run in served.queue()["running"]] == [["lander"]])
    served.switch("hold", False)
    checking.join()
    assert answers[0]["state"] == "passed"


def test_a_changed_gate_is_not_excused_by_the_cache(served):
    path = served.task("checked", {"a": "a"})
    served.call("check", path)
    served.configure(TARGET + GATE.replace("sh gate.sh", "test ! -e a"))
    assert served.land(path)["state"] == "rejected"


def test_a_pause_outlives_a_restart_and_is_not_an_agents_to_lift(served):
    served.operator("pause")
    path = served.submit(served.task("waiting", {"a": "a"}))
    served.crash().serve()
    assert served.shim("wait", "--timeout", "0.3", cwd=path)["exit"] == 4
    assert served.call("resume", path)["error"]["code"] == "operator_only"
    assert served.gate_runs() == []
    served.operator("resume")
    assert served.wait(path)["state"] == "landed"


def test_with_no_gate_by_choice_work_lands_and_status_says_so(lab):
    lab.create(config="gate = []\n" + TARGET).serve().landed("trusted", {"bad": "x"})
    assert [item["kind"] for item in lab.call("status")["attention"]] == ["no_gate"]


def test_a_bad_branch_in_a_batch_leaves_no_gap_in_the_numbers(lab):
    lab.create({"gate.sh": f"sleep 0.5\n{GATE_SCRIPT}"}).serve()
    names = ["a", "b", "c", "bad", "e", "f", "g", "h"]
    outcomes = lab.burst([lab.task(name, {name: "x"} | article(name)) for name in names])
    numbers = [[int(ticket[3:]) for ticket in outcome["tickets"]] for outcome in outcomes]
    assert numbers == [[152], [153], [154], [], [155], [156], [157], [158]]
    assert outcomes[3]["reason"] == "gate_failed"


def test_a_red_batch_does_not_give_way_to_work_that_builds_on_it(served):
    first = served.task("first", series="SP")
    served.commit(first, article("first", "SP-152"))
    others = [served.task(name, {name: "x"}) for name in ("bad", "c", "d", "e", "f", "g", "h")]
    served.git(
        "merge", "-q", "--no-edit", served.git("rev-parse", "HEAD", cwd=first), cwd=others[3]
    )
    assert states(served.burst([first, *others])) == ["landed", "rejected"] + ["landed"] * 6


def test_a_red_batch_does_not_give_way_to_work_that_conflicts_with_it(served):
    names = ("a", "bad", "c", "d", "e", "f", "g", "h")
    paths = [served.task(n, {"page.txt" if n in "ae" else n: n}) for n in names]
    reasons = [outcome["reason"] for outcome in served.burst(paths)]
    assert reasons == [None, "gate_failed", None, None, "conflict", None, None, None]
