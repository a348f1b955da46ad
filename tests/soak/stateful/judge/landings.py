"""Promises 6 and 8: what each landing did to the target."""

from itertools import pairwise

from soak.stateful import project
from soak.stateful.record import Fault


def ever_on_target(case, tip):
    commits = case.clone.git("rev-list", "--first-parent", tip).split()
    return set().union(*map(case.clone.marks, commits))


def _ever_taken_off(case, tip):
    marks, commits = case.clone.marks, case.clone.git("rev-list", "--first-parent", tip).split()
    return set().union(*(marks(old) - marks(new) for new, old in pairwise(commits)))


def not_carried_out(case, submission, before, after):
    """Return the marks that a task added or removed, where the commit `after` does not show it.

    A change that has landed once need not land again, even if someone has undone it since.
    """
    submitted, result = case.clone.marks(submission.commit), case.clone.marks(after)
    task = submission.task
    missing = (submitted & task.own) - ever_on_target(case, before) - result
    remaining = (task.removed & result) - _ever_taken_off(case, before) - submitted
    # This driver keeps a line that one side removed, if the other side added a line next to it.
    if "merge=union" in case.clone.git("show", f"{before}:.gitattributes"):
        return sorted(missing)
    return sorted(missing | (remaining - case.record.copied))


def landed_is_true(case):
    for each in case.landed:
        if not case.clone.contains(case.tips[-1], each.landing):
            yield Fault("not on the target", f"{each} is said to have landed")
            continue
        before, after = case.clone.marks(f"{each.landing}~"), case.clone.marks(each.landing)
        if each.task:
            yield from _judge_work(case, each, after - before, before - after)
        else:
            yield from _judge_revert(case, each, after - before, before - after)
        for what in broken_file_rules(case.clone, each.landing, f"{each.landing}~"):
            if what not in each.approved:
                yield Fault(f"landed {what}", str(each))
        if case.clone.git("log", "-1", "--format=%cn", each.landing) != "Operator":
            yield Fault("landed under an agent's identity", str(each))


def _judge_work(case, submission, added, removed):
    task, parent = submission.task, f"{submission.landing}~"
    if marks := not_carried_out(case, submission, parent, submission.landing):
        yield Fault("landed in part", f"{submission} meant to change {marks}")
    if submission.approved & {"foreign_commits", "reverts_landed_work"}:
        return
    # Undoing one's own removal brings a mark back.
    if marks := sorted(added - task.own - task.dropped):
        yield Fault("landed another's work", f"{submission} brought {marks}")
    returned = added & ever_on_target(case, parent)
    if marks := sorted(returned - task.dropped - case.record.copied):
        yield Fault("removed work came back", f"{submission} brought {marks}")
    if marks := sorted(removed - task.dropped):
        yield Fault("content lost", f"{submission} took out {marks}")


def _judge_revert(case, revert, added, removed):
    marks, message = case.clone.marks, case.clone.git("log", "-1", "--format=%B", revert.commit)
    undone = [each for each in case.landed if f"This reverts commit {each.landing}" in message]
    if not undone or not {each.task.name for each in undone} <= case.record.reverted:
        yield Fault("reverted unasked", str(revert))
    brought = set().union(*(marks(each.landing) - marks(f"{each.landing}~") for each in undone))
    took_out = set().union(*(marks(f"{each.landing}~") - marks(each.landing) for each in undone))
    if others := sorted((removed - brought) | (added - took_out)):
        yield Fault("reverted another's work", f"{revert} changed {others}")
    if left := sorted((brought & marks(revert.landing)) - took_out - case.record.copied):
        yield Fault("reverted in part", f"{revert} left {left}")


def broken_file_rules(clone, commit, base):
    """Name the rules of docs/admission.md that the files which `commit` changes break."""
    files = clone.files(commit)
    changed = [name for name in clone.changed(base, commit) if name in files]

    def markers(at):
        return len(clone.git("grep", "-h", "^<<<<<<< ", at).splitlines())

    is_broken = {
        "local_file": any(name == ".env" or name.startswith("deps/") for name in changed),
        "outside_link": any(name.startswith("link") for name in changed),
        "nested_repository": any(name.startswith("app") for name in changed),
        "name_clash": {"Notes", "notes"} <= set(files) and {"Notes", "notes"} & set(changed),
        "conflict_markers": markers(commit) > markers(base),
    }
    return {rule for rule in is_broken if is_broken[rule]}


def only_the_operator_changes_rules(case):
    for each in case.landed:
        is_protected = each.always("protected", "on") and "protected_path" not in each.approved
        paths = (*project.RULES, "policy") if is_protected and each.task else project.RULES
        if changed := case.clone.changed(f"{each.landing}~", each.landing, *paths):
            yield Fault("rules changed unasked", f"{each} changed {changed}")
    for entry in case.log:
        if entry["text"] in case.record.evidence.values() and entry["author"] != "agent":
            yield Fault("evidence taken for a verdict", entry["text"])
