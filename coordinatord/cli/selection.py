"""Chooses among the proposed set-ups, generators and gates, by what works on the target."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from agents_shim.text import secret_variables, some
from coordinatord.cli.first_settings import FirstSettings
from coordinatord.config import Gate, Generated, Target, WorktreeSettings
from coordinatord.daemon.rehearsal import Announce, Rehearsal, StepResult
from coordinatord.toolchains.proposal import TESTS, Choice, Proposal, SetUpPlan
from coordinatord.toolchains.proposal.checks import LeftOut, Script
from coordinatord.toolchains.proposal.generators import Guess
from coordinatord.worktrees.home import WorktreeHome

TEST_SECONDS = 300.0
# Every landing waits for every gate, so a slower check is better left to CI.
CHECK_SECONDS = 120.0
MAX_GUESSES = 10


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


class Selection:
    """Owns the rehearsal of one proposal."""

    def __init__(self, proposal: Proposal, home: WorktreeHome, announce: Announce) -> None:
        self._proposal, self._settings = proposal, home.settings
        self._rehearsal = Rehearsal(home, announce)
        if not proposal.is_given:
            # The operator has not yet seen these commands.
            self._rehearsal.hidden_variables = list(secret_variables(os.environ))

    async def choose(self) -> FirstSettings:
        """Try the next set-up only if one fails, or leaves the tests without a dependency."""
        attempts: list[FirstSettings] = []
        try:
            for plan in self._proposal.set_up_plans():
                draft = await self._attempt(plan)
                if not draft.failures:
                    if attempts and plan.drawbacks:
                        draft.notes += _explain_fallback(attempts[0], plan)
                    return draft
                attempts.append(draft)
                tests = draft.failures.get(f"gate {TESTS}")
                if tests and not tests.lacks_dependency:
                    return attempts[0] if plan.drawbacks else draft
            return attempts[0]
        finally:
            await self._rehearsal.close()

    async def _attempt(self, plan: SetUpPlan) -> FirstSettings:
        config, proposal = self._settings.config, self._proposal
        self._settings.config = replace(config, worktree=WorktreeSettings(plan.command))
        if not (result := await self._rehearsal.set_up()).passed:
            draft = without_rehearsal(proposal, config.target)
            draft.failures["set-up"] = result
            return draft
        draft = FirstSettings(config.target, plan.command, left_out=[*proposal.left_out])
        for guess in proposal.guesses[:MAX_GUESSES]:
            await self._confirm(guess, plan, draft)
        for choice in proposal.choices:
            await self._choose_gate(choice, plan, draft)
        # What the rehearsal found comes before the many steps that never were candidates.
        draft.left_out.sort(key=proposal.left_out.__contains__)
        return draft

    async def _confirm(self, guess: Guess, plan: SetUpPlan, draft: FirstSettings) -> None:
        for script in guess.generators:
            generated = Generated(guess.paths, plan.command_for(script), CHECK_SECONDS)
            if await self._rehearsal.writes(generated, guess.least_kept):
                same = [each for each in draft.generated if each.run == generated.run]
                paths = (*(path for each in same for path in each.paths), *guess.paths)
                draft.generated = [each for each in draft.generated if each not in same]
                draft.generated.append(Generated(paths, generated.run))
                return
        _leave_out_guess(draft, guess, "no command was found that writes it")

    async def _choose_gate(self, choice: Choice, plan: SetUpPlan, draft: FirstSettings) -> None:
        is_main = choice.scripts is self._proposal.test_scripts
        if is_main and (obstacle := self._proposal.unsafe_tests):
            _add_gate(draft, choice.name, plan.command_for(choice.scripts[0]))
            draft.notes.append(
                f"The gate {choice.name} was not run, because it {obstacle.value}. "
                "`coordinatord doctor` runs it."
            )
            return
        failed: list[tuple[Script, StepResult]] = []
        for script in choice.scripts:
            seconds = TEST_SECONDS if is_main else CHECK_SECONDS
            gate = Gate(choice.name, plan.command_for(script), seconds)
            if (result := await self._rehearsal.gate(gate)).passed:
                _add_gate(draft, gate.name, gate.run)
                _leave_out_others(draft, choice.scripts, script, failed)
                return
            failed.append((script, result))
            if result.timed_out:
                break
        # Tests that fail are a fault of the target, unless CI prepares them in a way that is not
        # repeated here. Dropping them would let work land untested.
        kept = [each for each in failed if not self._proposal.lacks_preparation(each[0])]
        if is_main and (kept or len(self._proposal.choices) == 1):
            script, result = (kept or failed)[0]
            _add_gate(draft, choice.name, plan.command_for(script))
            if result.timed_out:
                draft.notes.append(f"The gate {choice.name} {result.text}, so it is not proven.")
            else:
                draft.failures[f"gate {choice.name}"] = result
            return
        draft.left_out += [script.left_out(_why(result)) for script, result in failed]
        if is_main:
            draft.notes.append("No gate runs the tests, since they do not pass on this machine.")


def _leave_out_others(
    draft: FirstSettings,
    scripts: Sequence[Script],
    chosen: Script,
    failed: list[tuple[Script, StepResult]],
) -> None:
    draft.left_out += [script.left_out(_why(result)) for script, result in failed]
    untried = scripts[scripts.index(chosen) + 1 :]
    reason = f"`{chosen.text}` runs the same tests"
    draft.left_out += [script.left_out(reason) for script in untried if script.origin]


def _why(result: StepResult) -> str:
    if result.timed_out:
        return f"it is too slow here, and {result.text}"
    last_line = result.output.strip().rpartition("\n")[2].strip()[:120].rstrip(".")
    return f"on the target it {result.text}" + (f" ({last_line})" if last_line else "")


def _explain_fallback(first: FirstSettings, plan: SetUpPlan) -> list[str]:
    name, failure = next(iter(first.failures.items()))
    cause = f"With the set-up `{first.setup}`, the {name} failed: {_why(failure)}."
    return [cause, *(f"So {drawback}." for drawback in plan.drawbacks)]
