"""Promises 3, 4 and 7: what must still be there at the end, and what must not."""

from contextlib import suppress

import psutil

from soak.stateful.record import Fault, marks_in, marks_under
from soak.stateful.world import is_alive


def answers_hold(case):
    by_id = {each.id: each for each in case.submissions}
    for intent in case.record.intents:
        if "id" in intent.answer and intent.answer["id"] not in by_id:
            yield Fault("submission forgotten", str(intent.answer))
    for told in case.record.outcomes:
        is_final = told["state"] not in ("queued", "held")
        if is_final and told["state"] != getattr(by_id.get(told["id"]), "state", None):
            yield Fault("outcome changed", str(told))
    logged = {each["seq"]: each["text"] for each in case.log if each["kind"] == "evidence"}
    for seq, text in case.record.evidence.items():
        if logged.get(seq) != text:
            yield Fault("evidence lost", text)


def no_work_is_destroyed(case):
    world = case.world
    # Not the whole home folder, since a removed worktree lies there until it has been deleted.
    folders = [*world.home.rglob("leftovers"), *(task.path for task in world.tasks.values())]
    kept = marks_under(world.repo).union(*map(marks_under, folders))
    for folder in (world.remote, world.repo):
        kept |= marks_in(world.git("log", "--all", "--text", "-p", "-m", cwd=folder))
    for task in world.tasks.values():
        if not task.path.exists():
            yield Fault("worktree removed", task.name)
            continue
        aside = ("log", "-g", "--text", "-p", "-m", "refs/worktree/stash")
        kept |= marks_in(world.git(*aside, cwd=task.path))
    if lost := sorted(case.record.precious - kept):
        yield Fault("work destroyed", f"{lost} is in no file and under no ref")
    if lost := sorted(case.record.drafts - marks_under(world.repo)):
        yield Fault("operator's edit destroyed", str(lost))


def nothing_is_left_running_or_broken(case):
    for pid in "".join(each.read_text() for each in case.world.faults.glob("servers")).split():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            if is_alive(process) and process.environ().get("FAULTS") == str(case.world.faults):
                process.kill()
                yield Fault("process left", "a gate's server outlived the daemon")
    for log in case.world.repo.glob(".git/coordinatord/*.log"):
        if "Traceback" in (text := log.read_text()):
            yield Fault("traceback", text[-400:])
