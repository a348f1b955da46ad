"""Promise 5: the judge repeats each rejection with plain git, on each tip that it may be about."""

import re

from soak.stateful.judge.landings import broken_file_rules, not_carried_out
from soak.stateful.record import Fault


def only_the_guilty_are_refused(case):
    for each in case.submissions:
        if each.state == "rejected" and each.task:
            is_guilty = _GROUNDS.get(each.reason, _breaks_a_file_rule)
            if not any(is_guilty(case, each, tip) for tip in reversed(each.tips)):
                yield Fault(f"wrongly blamed for {each.reason}", f"{each}: {each.details}")


def _merge(case, submission, tip):
    """Merge what is new. Git cannot know which commits have landed as squashes, so it is told."""
    clone, commit = case.clone, submission.commit
    squashed = []
    for each in case.landed_by(tip):
        if not clone.contains(commit, each.landing):
            shared = clone.git("merge-base", commit, each.commit)
            squashed += [shared] if shared and not clone.contains(tip, shared) else []
    return clone.merge(tip, commit, squashed)


def _rewritten_landings(case, submission, tip):
    """Return the task's landings that an amend, reset or rebase took out of its branch."""
    history = case.clone.history(submission.commit)
    return [
        each
        for each in case.landed_by(tip)
        if each.task and each.task.name == submission.task.name
        if each.commit not in history and each.landing not in history
    ]


def _has_replaced_a_landed_commit(case, submission, tip):
    """This also holds if the task has merged the landing since, which can undo its removals."""
    history = case.clone.history(submission.commit)
    return any(
        each.task and each.task.name == submission.task.name and each.commit not in history
        for each in case.landed_by(tip)
    )


def _conflicts(case, submission, tip):
    clone, named = case.clone, set(submission.details.get("files", ()))
    _, files = _merge(case, submission, tip)
    if submission.always("generator", "on"):
        files.discard("index")
    if submission.always("series", "on"):
        files.discard("counter.json")
    if files:
        return True
    # Git cannot see a conflict with a rewritten landing, or one in an article that was renamed for
    # its number. Either takes a change by someone else to the same file.
    own = {
        each.landing for each in case.landed if each.task and each.task.name == submission.task.name
    }
    hidden = named if _rewritten_landings(case, submission, tip) else set()
    patterns = [*hidden, *(f"posts/*-{story}.md" for story in re.findall(r"story\d+", str(named)))]
    return bool(patterns) and bool(
        set(clone.git("rev-list", "--first-parent", tip, "--", *patterns).split()[:-1]) - own
    )


def _fails_a_gate(case, submission, tip):
    # The manual allows this: it failed by chance, and again by chance in its rerun.
    if submission.mishaps > 1:
        return True
    gates = {"tests"}
    gates |= {"lint"} if submission.ever("lint", "always", "filtered") else set()
    gates |= {"ci"} if submission.ever("ci", "on") else set()
    results = [_merge(case, submission, tip)[0]]
    if _rewritten_landings(case, submission, tip):
        results.append(submission.commit)
    return any(gates & case.clone.failing_gates(result) for result in results)


def _has_nothing_to_land(case, submission, tip):
    return not not_carried_out(case, submission, tip, tip)


def _builds_on_reverted_work(case, submission, tip):
    history = case.clone.history(submission.commit)
    return any(not each.task and each.landing not in history for each in case.landed_by(tip))


def _uses_anothers_number(case, submission, tip):
    """The number is one that the task did not reserve, or that of an article deleted since."""
    clone = case.clone
    for name in set(clone.files(submission.commit)) - set(clone.files(tip)):
        draft = re.search(r"pending-(story\d+)", name)
        if draft and clone.git("rev-list", tip, "--", f"posts/*-{draft[1]}.md"):
            return True
        if found := re.match(r"posts/(sp-\d+)", name):
            is_own = found[1].upper() in submission.task.tickets
            if not is_own or clone.git("rev-list", tip, "--", name):
                return True
    return False


def _breaks_a_file_rule(case, submission, tip):
    clone = case.clone
    commits = [(_merge(case, submission, tip)[0], tip)]
    if submission.ever("strategy", "merge"):
        carried = clone.git("rev-list", f"{tip}..{submission.commit}").split()
        commits += [(commit, f"{commit}~") for commit in carried]
    rule = "conflict_markers" if submission.reason == "dirty" else submission.reason
    return any(rule in broken_file_rules(clone, *pair) for pair in commits)


_GROUNDS = {
    "conflict": _conflicts,
    "gate_failed": _fails_a_gate,
    "nothing_to_land": _has_nothing_to_land,
    "rewritten_history": _has_replaced_a_landed_commit,
    "reverted": _builds_on_reverted_work,
    "duplicate_ticket": _uses_anothers_number,
}
