"""Reasons to show a submission to the operator, though it merges cleanly and may pass."""

from __future__ import annotations

from agents_shim.text import some
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.landing.admission.reverts import undone_files
from coordinatord.landing.candidates.merging import Merged
from coordinatord.landing.candidates.work import Work
from coordinatord.system.layout import CONFIG_NAME


async def concerns(core: Core, merged: Merged, work: Work) -> dict[str, tuple[str, list[str]]]:
    """Return, by reason, what to tell the operator and the files that it is about."""
    found = {}
    own = core.store.submissions.find(task_id=work.task.id)
    changes = {p: c for p, c in merged.changes.items() if p != core.config.counter_file}
    landings = {each.landing.commit for each in own if each.landing}
    if undone := await undone_files(
        core.room, core.operator_git, merged.onto, work, changes, landings
    ):
        text = f"It undoes work that landed after the task began, in {some(undone)}."
        found["reverts_landed_work"] = (text, undone)
    is_protected = matcher(core.config.queue.protected)
    # On macOS a name in another case is the same file.
    if protected := [p for p in merged.changes if p.casefold() == CONFIG_NAME or is_protected(p)]:
        found["protected_path"] = (f"It changes the protected {some(protected)}.", protected)
    return found
