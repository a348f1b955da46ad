"""Checks the eight promises of docs/guarantees.md from outside, once a script has ended.

It reads the remote, the worktrees, the exported work log, and the record of what everyone did and
was told. Whether a wait has a bound (promise 7) is checked as the script runs, by `settle`.
"""

from soak.stateful.judge import blame, keeping, landings, target
from soak.stateful.judge.case import Case

CHECKS = (
    target.moves_forward_to_passing_trees,  # Promise 1
    target.numbers_are_unique,  # 2
    keeping.answers_hold,  # 3
    keeping.no_work_is_destroyed,  # 4
    blame.only_the_guilty_are_refused,  # 5
    landings.only_the_operator_changes_rules,  # 6
    keeping.nothing_is_left_running_or_broken,  # 7
    landings.landed_is_true,  # 8
)


def judge(world, log):
    case = Case(world, log)
    return [fault for check in CHECKS for fault in check(case)]
