"""Says how independent of its writer a submission's review is."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from coordinatord.config import Config
from coordinatord.store.records import Task

CROSS, SAME = "cross-vendor", "same-vendor-only"
PENDING, UNREVIEWED, WAIVED = "pending", "unreviewed", "waived"


def is_foreign(config: Config, task: Task, vendor: str | None) -> bool:
    """Whether a vendor is known to be another than the writer's."""
    writer = task.agent.vendor if task.agent else None
    if not writer and config.roles.writer:
        writer = config.agent(config.roles.writer).maker
    return bool(writer and vendor and writer.casefold() != vendor)


def expected(config: Config, task: Task) -> str | None:
    """The label as far as the settings tell it, before the changed files are known."""
    if not (reviewers := [config.agent(name) for name in config.roles.reviewers]):
        return None
    if not (foreign := [each for each in reviewers if is_foreign(config, task, each.maker)]):
        return SAME
    return PENDING if all(each.paths for each in foreign) else CROSS


def seen_by_others(
    config: Config, task: Task, seats: Iterable[tuple[str | None, Collection[str]]]
) -> set[str]:
    """Given each reviewer's vendor and files, return the files that another vendor reviews."""
    return {path for vendor, paths in seats if is_foreign(config, task, vendor) for path in paths}


def earned(
    config: Config, task: Task, seats: Collection[tuple[str | None, Collection[str]]]
) -> str:
    """A change is as independently reviewed as the least of its reviewed files."""
    if not (reviewed := {path for _, paths in seats for path in paths}):
        return UNREVIEWED
    return CROSS if reviewed == seen_by_others(config, task, seats) else SAME
