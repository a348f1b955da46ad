"""Says how independent of its writer a submission's review is."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from agents_shim import launch
from coordinatord.config import Config
from coordinatord.store.records import Task

CROSS, SAME = "cross-vendor", "same-vendor-only"
UNREVIEWED, WAIVED = "unreviewed", "waived"


def is_foreign(config: Config, task: Task, vendor: str | None) -> bool:
    """Whether a vendor is known to be another than the writer's."""
    seen = task.agent.vendor if task.agent else None
    writers = {seen.casefold()} if seen else set[str]()
    role = config.agent(config.roles.writer) if config.roles.writer else None
    # Hooks know only the client, which the role may have pointed at another vendor's model.
    if role and role.maker and seen in (None, launch.vendor(role.client)):
        writers.add(role.maker)
    earlier = {name.casefold() for name in task.agent.earlier_vendors} if task.agent else set()
    return bool(writers and vendor and vendor not in writers | earlier)


def shares(config: Config, changed: Collection[str]) -> dict[str, list[str]]:
    """Map each reviewer to the changed files that it covers, leaving out those with none."""
    by_reviewer = ((n, [*filter(config.agent(n).covers, changed)]) for n in config.roles.reviewers)
    return {name: paths for name, paths in by_reviewer if paths}


def expected(config: Config, task: Task, changed: Collection[str]) -> str | None:
    """The label that a change earns if its reviewers answer."""
    if not config.roles.reviewers:
        return None
    assigned = shares(config, changed).items()
    return earned(config, task, [(config.agent(name).maker, paths) for name, paths in assigned])


def seen_by_others(
    config: Config, task: Task, reviews: Iterable[tuple[str | None, Collection[str]]]
) -> set[str]:
    """Given each reviewer's vendor and files, return the files that another vendor reviews."""
    return {path for vendor, paths in reviews if is_foreign(config, task, vendor) for path in paths}


def earned(
    config: Config, task: Task, reviews: Collection[tuple[str | None, Collection[str]]]
) -> str:
    """A change is as independently reviewed as the least of its reviewed files."""
    if not (reviewed := {path for _, paths in reviews for path in paths}):
        return UNREVIEWED
    return CROSS if reviewed == seen_by_others(config, task, reviews) else SAME
