"""Whatever a set-up started is torn down, on every way in which a worktree goes."""

import shutil
from pathlib import Path

from support.lab import eventually, settings, write

# A folder stands in for a container. Starting it twice fails, as `docker run --name` does.
START = 'mkdir "$SWITCHES/db-$COORDINATORD_PORT" build; echo $COORDINATORD_PORT > build/id'
STOP = 'rmdir "$SWITCHES/db-$(cat build/id)"'
HOLD = """echo $COORDINATORD_PORT >> "$SWITCHES/waiting"
while test -e "$SWITCHES/hold"; do sleep 0.02; done"""


def databases(lab):
    return sorted(path.name for path in lab.switches.glob("db-*"))


def databases_of_tasks(lab):
    """Leave out the gate's workspace, which has the first ports and is set up ahead of need."""
    return [name for name in databases(lab) if name != "db-20000"]


def with_database(**keys):
    return settings(**{"setup": START, "teardown": STOP, "lockfiles": ["*.lock"]} | keys)


def test_finish_and_gc_tear_down_but_a_refusal_and_a_dry_run_do_not(lab):
    teardown = 'echo "$COORDINATORD_TASK:$(cat a)" >> "$SWITCHES/down"'
    lab.create(config=settings(teardown=teardown)).serve()
    lab.landed("landed", {"a": "1"})
    unlanded = lab.task("unlanded", {"a": "2"})
    assert lab.call("finish", unlanded)["error"]["code"] == "unlanded_work"
    assert lab.operator("gc", "--dry-run")["tasks"] == ["landed"] and not lab.gate_runs("down")
    lab.operator("gc")
    lab.call("finish", unlanded, force=True)
    assert lab.gate_runs("down") == ["landed:1", "unlanded:2"]


def test_spares_and_workspaces_are_torn_down_before_they_are_set_up_again_or_removed(lab):
    lab.create(config=with_database(pool=1)).serve()
    for version in "12":
        assert lab.call("finish", lab.landed(f"v{version}", {"deps.lock": version}))["exit"] == 0
    lab.configure(with_database(pool=0))
    eventually(lambda: "coord-task" not in lab.git("worktree", "list"))
    assert databases(lab) == ["db-20000"]
    write(lab.switches, {"db-20000/rows": "old"})
    lab.crash().configure(with_database(teardown='rm -r "$SWITCHES/db-$(cat build/id)"'))
    lab.serve().landed("after", {"a": "a"})
    assert not (lab.switches / "db-20000/rows").exists()
    assert lab.entries("warning") == []


def test_a_set_up_that_failed_or_was_cut_short_is_torn_down(lab):
    lab.create(config=with_database(setup=f"{START}; false")).serve()
    assert lab.call("start", name="failed")["error"]["code"] == "setup_failed"
    eventually(lambda: not databases(lab))
    assert not lab.entries("warning")
    lab.switch("hold")
    lab.configure(with_database(setup=f"{START}; {HOLD}", teardown=f"{HOLD}; {STOP}", pool=1))
    eventually(lambda: any(int(port) > 20000 for port in lab.gate_runs("waiting")))
    lab.crash().configure(with_database(teardown=f"{HOLD}; {STOP}"))
    lab.serve()
    assert databases_of_tasks(lab)
    lab.switch("hold", False)
    eventually(lambda: "coord-task" not in lab.git("worktree", "list"))
    assert not databases_of_tasks(lab)


def test_a_lost_folder_is_torn_down_before_its_second_set_up(lab):
    lab.create(config=with_database(teardown='rmdir "$SWITCHES/db-$COORDINATORD_PORT"')).serve()
    shutil.rmtree(lab.task("lost"))
    assert lab.call("finish", lab.task("lost"))["exit"] == 0
    assert not databases_of_tasks(lab) and not lab.entries("warning")


def test_a_teardown_that_wrecks_the_worktree_and_hangs_loses_nothing_and_is_announced(lab):
    teardown = "git clean -fdxq; git reset -q --hard HEAD~; git reset -q ORIG_HEAD; echo 1 > late"
    config = settings(teardown=f"{teardown}; echo no docker; sleep 60", timeout=2)
    lab.create(config=config + "[notify]\nrun = 'cat > \"$SWITCHES/told\"'\n").serve()
    path = lab.task("work", {"committed": "1"})
    write(path, {"draft": "2", "build/notes": "3"})
    answer = lab.call("finish", path, force=True)

    assert "teardown timed out" in answer["message"] and not path.exists()
    assert [lab.git("show", f"{answer['saved']}:{n}") for n in ("committed", "draft")] == ["1", "2"]
    assert all(Path(answer["leftovers"], name).exists() for name in ("build/notes", "late"))
    assert "no docker" in str(lab.entries("warning"))
    assert [item["kind"] for item in lab.call("status")["attention"]] == ["teardown_failed"]
    eventually(lambda: "teardown_failed" in str(lab.gate_runs("told")))
