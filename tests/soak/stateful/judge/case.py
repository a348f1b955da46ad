"""Puts the record and the work log together, submission by submission."""

from dataclasses import dataclass

from soak.stateful.judge.clone import Clone
from soak.stateful.record import Task


@dataclass
class Submission:
    id: int | None
    """None if `submit` itself refused it."""
    commit: str
    task: Task | None
    """As it was at the time. None for the operator's revert."""
    state: str
    reason: str | None
    details: dict
    tips: list
    """Every tip of the target while it waited."""
    settings: list
    """All the settings that were in force while it waited."""
    mishaps: int
    approved: set
    """The reasons for a hold that the operator waived."""

    def __str__(self):
        return f"{self.task.name if self.task else 'a revert'} at {self.commit[:10]}"

    @property
    def landing(self):
        return self.details["commit"]

    def always(self, name, *values):
        return all(settings[name] in values for settings in self.settings)

    def ever(self, name, *values):
        return any(settings[name] in values for settings in self.settings)


class Case:
    def __init__(self, world, log):
        self.world, self.record, self.log = world, world.record, log
        self.tips, self.clone = world.tips(), Clone(world)
        self.submissions = [self._accepted(each) for each in log if each["kind"] == "submitted"]
        self.submissions += [
            self._refused(each) for each in self.record.intents if "error" in each.answer
        ]
        self.landed = [each for each in self.submissions if each.state == "landed"]

    def _accepted(self, entry):
        id, commit = entry["data"]["submission"], entry["data"]["commit"]
        *_, last = (
            each
            for each in self.log
            if each["data"].get("submission") == id
            and each["kind"] in ("submitted", "held", "landed", "rejected", "cancelled")
        )
        tasks = [
            each.task
            for each in self.record.intents
            if (each.task.name, each.commit) == (entry["task"], commit) and each.time < entry["at"]
        ]
        approved = {
            reason
            for held in self.record.approvals
            if held["id"] == id
            for reason in held.get("reasons", [held["reason"]])
        }
        return Submission(
            *(id, commit, tasks[-1] if tasks else None),
            *(last["kind"], last["data"].get("reason"), last["data"]),
            *self._between(entry["at"], last["at"]),
            approved,
        )

    def _refused(self, intent):
        return Submission(
            *(None, intent.commit, intent.task),
            *("rejected", intent.answer["error"]["code"], {}),
            *self._between(intent.time, intent.time),
            set(),
        )

    def _between(self, start, end):
        moments = self.record.moments
        first = max(at for at, moment in enumerate(moments) if moment.time <= start)
        last = next(
            (at for at, moment in enumerate(moments) if moment.time > end), len(moments) - 1
        )
        # The daemon does not know of a push by hand until it next looks at the remote.
        oldest = moments[first].tips - 1
        while oldest and self.tips[oldest] in self.record.pushed_by_hand:
            oldest -= 1
        return (
            self.tips[oldest : moments[last].tips],
            [moment.settings for moment in moments[first : last + 1]],
            moments[last].mishaps - moments[first].mishaps_over,
        )

    def landed_by(self, tip):
        return [each for each in self.landed if self.clone.contains(tip, each.landing)]
