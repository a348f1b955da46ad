"""Conflicts are announced early, and only those that the queue would reject."""

from support.lab import eventually, write

LINES = [f"line {n}\n" for n in range(40)]
SEED = {"long.txt": "".join(LINES), "CHANGES.md": "- old\n"}


def edited(at, word):
    return {"long.txt": "".join([*LINES[:at], f"{word}\n", *LINES[at + 1 :]])}


def warning(lab, path, **caller):
    return lab.call("guard", path, folder=str(path), command="ls", **caller)["warning"]


def test_an_agent_is_told_once_of_a_true_conflict_committed_or_not(lab):
    lab.create(SEED).serve()
    far = lab.task("far", edited(35, "far"))
    settled = lab.task("settled", {"CHANGES.md": "- old\n- mine\n"})
    committed, dirty, untracked = lab.task("c", edited(2, "mine")), lab.task("d"), lab.task("u")
    write(dirty, edited(2, "unsaved"))
    write(untracked, {"new.txt": "mine\n"})
    landing = {"CHANGES.md": "- old\n- theirs\n", "new.txt": "theirs\n"} | edited(2, "theirs")
    lander = lab.landed("first", landing)

    assert "new.txt" in eventually(lambda: warning(lab, untracked))
    assert warning(lab, committed, subagent="guest") is None
    for path in (committed, dirty):
        told = warning(lab, path)
        assert "long.txt" in told and "agents-shim sync" in told and warning(lab, path) is None
        assert lab.call("task_status", path)["conflicts"] == ["long.txt"]
    assert lab.git("status", "--porcelain", cwd=dirty) == " M long.txt"
    write(lander, edited(2, "theirs, again"))
    for path in (far, settled, lander):
        assert warning(lab, path) is None and lab.call("task_status", path)["conflicts"] == []

    lab.call("sync", committed)
    lab.commit(committed, edited(2, "both"))
    assert lab.call("task_status", committed)["conflicts"] == []
    lab.push_from_outside(edited(2, "outside"))
    lab.task("fetches")
    assert "long.txt" in eventually(lambda: warning(lab, committed))


def test_the_operator_is_told_only_of_tasks_that_conflict_with_each_other(lab):
    lab.create(SEED).serve()
    lab.task("left", edited(2, "left") | {"CHANGES.md": "- old\n- left\n"})
    lab.task("far", edited(35, "far") | {"CHANGES.md": "- old\n- far\n"})
    right = lab.task("right")
    write(right, edited(2, "right"))
    overlaps = eventually(lambda: lab.call("status")["overlaps"])
    assert overlaps == [{"tasks": ["left", "right"], "files": ["long.txt"]}]
    assert "conflict in long.txt" in lab.run("coordinatord", "status").stdout
    write(right, edited(20, "right"))
    eventually(lambda: not lab.call("status")["overlaps"])
