"""Chooses among the proposed set-ups, generators and gates, by what works on the target."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.cli.first_settings import FirstSettings
from coordinatord.cli.precautions import variables_against_pushes, variables_to_hide
from coordinatord.config import Gate, Generated, Target, WorktreeSettings
from coordinatord.daemon.rehearsal import Announce, Rehearsal, StepResult
from coordinatord.landing.messages import main_complaint
from coordinatord.system.children import Environment
from coordinatord.toolchains import advice
from coordinatord.toolchains.base import Project
from coordinatord.toolchains.proposal import TESTS, Choice, Proposal, SetUpPlan
from coordinatord.toolchains.proposal.checks import LeftOut, Script
from coordinatord.toolchains.proposal.generators import Guess
from coordinatord.worktrees.home import WorktreeHome

# Every landing waits for every gate, so a slower check is better left to CI.
CHECK_SECONDS = 120.0
# Towards the end, a smaller share of the time would be too short for any step.
LEAST_SHARE_SECONDS = 15.0
MAX_GUESSES = 10
_OUT_OF_TIME = StepResult(False, "could not be tried in the time that was left")
_Tried = list[tuple[Script, StepResult]]


class TimeLimit:
    """Shares out the time for a whole rehearsal, so that one slow step cannot take all of it."""

    def __init__(self, seconds: float) -> None:
        self._deadline = anyio.current_time() + seconds
        self.was_reached = False
        """Whether it has stopped or prevented a step."""

    @property
    def left(self) -> float:
        return max(0.0, self._deadline - anyio.current_time())

    @property
    def share(self) -> float:
        """The time for a step that others follow."""
        return max(self.left / 2, min(self.left, LEAST_SHARE_SECONDS))


async def rehearse_and_select(
    propose: Callable[[Project], Proposal], home: WorktreeHome, announce: Announce, limit: TimeLimit
) -> FirstSettings:
    """Propose from the target's own files, so that what is found safe is also what runs."""
    rehearsal, target = Rehearsal(home, announce), home.settings.config.target
    try:
        project = await rehearsal.check_out()
        proposal, hidden = propose(project), variables_to_hide(project)
        if not (proposal.choices or proposal.is_given):
            raise Error("no_gate", f"{target} has none of these checks yet.", "git push")
        overrides = {**dict.fromkeys(hidden), **await variables_against_pushes(home.operator_git)}
        draft = await _Selection(proposal, home, rehearsal, limit).choose(overrides)
    finally:
        await rehearsal.close()
    if hidden and any(name == "set-up" or not proposal.is_given for name in draft.failures):
        draft.notes.append(
            f"To be safe, it ran without {some(hidden)}. `coordinatord doctor` hides no variable."
        )
    if limit.was_reached:
        draft.notes.append(
            "A step ran out of time. To try it, delete coordinator.toml and raise --time-limit."
        )
    return draft


def without_rehearsal(proposal: Proposal, target: Target) -> FirstSettings:
    """Take the first choice of everything, except generators, which need proof."""
    plan = proposal.set_up_plans()[0]
    draft = FirstSettings(target, plan.command, left_out=[*proposal.left_out])
    for choice in proposal.choices:
        _add_gate(draft, choice.name, plan.command_for(choice.scripts[0]))
    for guess in proposal.guesses:
        _leave_out_guess(draft, guess, "only a rehearsal can show what generates it")
    return draft


def _add_gate(draft: FirstSettings, name: str, run: str) -> None:
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    taken = {gate.name for gate in draft.gates}
    draft.gates.append(Gate(next(each for each in names if each not in taken), run))


def _leave_out_guess(draft: FirstSettings, guess: Guess, reason: str) -> None:
    if guess.is_marked:
        draft.left_out.append(LeftOut(some(guess.paths, 3), "[[generated]]", reason))


class _Selection:
    """Owns the rehearsal of one proposal."""

    def __init__(
        self, proposal: Proposal, home: WorktreeHome, rehearsal: Rehearsal, limit: TimeLimit
    ) -> None:
        self._proposal, self._settings = proposal, home.settings
        self._rehearsal, self._limit = rehearsal, limit

    async def choose(self, overrides: Environment) -> FirstSettings:
        """Try the next set-up only if one fails, or leaves the tests without a dependency."""
        attempts: list[FirstSettings] = []
        for plan in self._proposal.set_up_plans():
            if not (draft := await self._attempt(plan, overrides)):
                self._limit.was_reached = True
                break
            if not draft.failures:
                if attempts and plan.drawbacks:
                    draft.notes += _explain_fallback(attempts[0], plan)
                return draft
            attempts.append(draft)
            tests = draft.failures.get(f"gate {TESTS}")
            if tests and not tests.lacks_dependency:
                return attempts[0] if plan.drawbacks else draft
        if attempts:
            return attempts[0]
        draft = without_rehearsal(self._proposal, self._settings.config.target)
        draft.unproven = [gate.name for gate in draft.gates]
        return draft

    async def _attempt(self, plan: SetUpPlan, overrides: Environment) -> FirstSettings | None:
        """Return None if the time runs out during the set-up."""
        config, proposal = self._settings.config, self._proposal
        if not (seconds := self._limit.left):
            return None
        worktree = WorktreeSettings(plan.command, timeout=seconds)
        self._settings.config = replace(config, worktree=worktree)
        if (result := await self._rehearsal.set_up(overrides)).timed_out:
            return None
        if not result.passed:
            draft = without_rehearsal(proposal, config.target)
            draft.failures["set-up"] = result
            return draft
        draft = FirstSettings(config.target, plan.command, left_out=[*proposal.left_out])
        for guess in proposal.guesses[:MAX_GUESSES]:
            await self._confirm(guess, plan, draft)
        if proposal.is_given:
            self._rehearsal.drop_overrides()  # Only the operator's own command is left to run.
        for choice in proposal.choices:
            if choice.scripts is proposal.test_scripts:
                await self._choose_tests(choice, plan, draft)
            else:
                await self._choose_check(choice, plan, draft)
        # What the rehearsal found comes before the many steps that never were candidates.
        draft.left_out.sort(key=proposal.left_out.__contains__)
        return draft

    async def _confirm(self, guess: Guess, plan: SetUpPlan, draft: FirstSettings) -> None:
        for script in guess.generators:
            if not (seconds := min(self._limit.share, CHECK_SECONDS)):
                self._limit.was_reached = True
                _leave_out_guess(draft, guess, "no time was left to look for its generator")
                return
            generated = Generated(guess.paths, plan.command_for(script), seconds)
            if await self._rehearsal.writes(generated, guess.least_kept):
                same = [each for each in draft.generated if each.run == generated.run]
                paths = (*(path for each in same for path in each.paths), *guess.paths)
                draft.generated = [each for each in draft.generated if each not in same]
                draft.generated.append(Generated(paths, generated.run))
                return
        _leave_out_guess(draft, guess, "no command was found that writes it")

    async def _choose_check(self, choice: Choice, plan: SetUpPlan, draft: FirstSettings) -> None:
        tried = await self._try(choice, plan, CHECK_SECONDS)
        last = tried[-1][1]
        # A busy machine must not mean fewer gates. A wrong gate is noticed; a missing one is not.
        if last.passed or last is _OUT_OF_TIME:
            _keep(draft, choice, plan, tried)
        else:
            draft.left_out += [script.left_out(_why(result)) for script, result in tried]

    async def _choose_tests(self, choice: Choice, plan: SetUpPlan, draft: FirstSettings) -> None:
        """Dropping the tests lets work land untested, so they need no proof to be kept."""
        proposal = self._proposal
        if obstacle := proposal.unsafe_tests:
            _add_gate(draft, choice.name, plan.command_for(choice.scripts[0]))
            draft.notes.append(
                f"The gate {choice.name} was not run, because it {obstacle.value}. "
                "`coordinatord doctor` runs it."
            )
            return
        tried = await self._try(choice, plan, self._limit.left)
        last = tried[-1][1]
        at_fault = [each for each in tried if not self._may_fail_unprepared(each[0])]
        if last.passed or last is _OUT_OF_TIME:
            _keep(draft, choice, plan, tried)
            if advice.ran_no_tests(last.output):
                draft.notes.append(f"The gate {choice.name} found no tests, so it proves little.")
        elif at_fault:
            script, result = at_fault[0]
            _add_gate(draft, choice.name, plan.command_for(script))
            draft.failures[f"gate {choice.name}"] = result
        else:
            draft.left_out += [script.left_out(_why(result)) for script, result in tried]

    def _may_fail_unprepared(self, script: Script) -> bool:
        """Say whether failing tests would be left out, since only CI can prepare for them."""
        return self._proposal.lacks_preparation(script) and len(self._proposal.choices) > 1

    async def _try(self, choice: Choice, plan: SetUpPlan, most_seconds: float) -> _Tried:
        """Run the scripts in turn, until one passes or runs out of time."""
        tried, limit = _Tried(), self._limit
        for script in choice.scripts:
            available = limit.left if choice is self._proposal.choices[-1] else limit.share
            result = _OUT_OF_TIME
            if available:
                gate = Gate(choice.name, plan.command_for(script), min(available, most_seconds))
                result = await self._rehearsal.gate(gate, self._may_fail_unprepared(script))
            if result.timed_out and available <= most_seconds:
                result = _OUT_OF_TIME
            tried.append((script, result))
            limit.was_reached |= result is _OUT_OF_TIME
            if result.passed or result.timed_out or result is _OUT_OF_TIME:
                break
        return tried


def _keep(draft: FirstSettings, choice: Choice, plan: SetUpPlan, tried: _Tried) -> None:
    """Make a gate of the script that was tried last, and leave out the others."""
    *failed, (chosen, last) = tried
    _add_gate(draft, choice.name, plan.command_for(chosen))
    if not last.passed:
        draft.unproven.append(draft.gates[-1].name)
    draft.left_out += [script.left_out(_why(result)) for script, result in failed]
    reason = f"`{chosen.text}` runs the same tests"
    draft.left_out += [
        each.left_out(reason) for each in choice.scripts[len(tried) :] if each.origin
    ]


def _why(result: StepResult) -> str:
    if result.timed_out or result is _OUT_OF_TIME:
        return f"it {result.text}"
    complaint = main_complaint(result.output)[:120].rstrip(".")
    return f"on the target it {result.text}" + (f" ({complaint})" if complaint else "")


def _explain_fallback(first: FirstSettings, plan: SetUpPlan) -> list[str]:
    name, failure = next(iter(first.failures.items()))
    cause = f"With the set-up `{first.setup}`, the {name} failed: {_why(failure)}."
    return [cause, *(f"So {drawback}." for drawback in plan.drawbacks)]
