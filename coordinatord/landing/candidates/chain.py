"""The chain of candidates over the lineup, kept between changes so that each is built once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agents_shim.protocol import Error
from coordinatord.landing.candidates.builder import CandidateBuilder
from coordinatord.landing.candidates.candidate import MAX_CHAIN, Base, Candidate
from coordinatord.landing.change import Work
from coordinatord.store.outcomes import Refusal

Built = Candidate | Refusal | Error


@dataclass
class Walk:
    """How far the lineup has been built, and what stands in the way of the rest."""

    candidates: list[Candidate] = field(default_factory=list)
    missing: tuple[Base, Work] | None = None
    """What to build next."""
    unbuilt: int = 0
    contested: bool = False
    """A submission conflicts with one ahead of it, and waits to see whether that lands."""
    refused: dict[int, Refusal] = field(default_factory=dict)
    stalled: Error | None = None
    """Why a submission cannot be built, through no fault of its own."""


def _builds_on(work: Work, walk: Walk) -> bool:
    """Say whether it carries commits of a candidate ahead, and so cannot be judged without that."""
    owners = {each.task_id for each in work.submission.borrowed}
    return any(candidate.work.submission.task_id in owners for candidate in walk.candidates)


class Chain:
    """Owns the built candidates, each under its parent commit and its submission."""

    def __init__(self, builder: CandidateBuilder) -> None:
        self._builder = builder
        self._built: dict[tuple[str, int], Built] = {}
        self.building = 0

    def _current(self, base: Base, work: Work) -> Built | None:
        """A build that was still running when its submission was read again is out of date."""
        built = self._built.get((base.commit, work.id))
        if isinstance(built, Candidate) and built.work is not work:
            del self._built[base.commit, work.id]
            return None
        return built

    def walk(self, tip: Base, lineup: Sequence[int], works: Mapping[int, Work]) -> Walk:
        """Follow the lineup from the tip, for as far as candidates have been built."""
        walk, base, near = Walk(), tip, lineup[:MAX_CHAIN]
        for at, submission in enumerate(near):
            built = self._current(base, works[submission])
            if isinstance(built, Refusal):
                # It is refused only if it is also refused on the tip alone.
                walk.contested = True
                alone = self._current(tip, works[submission])
                if alone is None:
                    walk.missing = walk.missing or (tip, works[submission])
                elif isinstance(alone, Refusal) and not _builds_on(works[submission], walk):
                    walk.refused[submission] = alone
            elif isinstance(built, Error):
                walk.stalled = built
            elif built is None:
                walk.missing = walk.missing or (base, works[submission])
                walk.unbuilt = len(near) - at
                break
            else:
                walk.candidates.append(built)
                base = built.as_base
                if built.failure:
                    break
        return walk

    async def build(self, tip: Base, base: Base, work: Work) -> Built:
        key = (base.commit, work.id)
        if key not in self._built:
            self.building += 1
            try:
                built: Built = await self._builder.build(tip.commit, base, work)
            except (Refusal, Error) as failure:
                built = failure.with_traceback(None)
            finally:
                self.building -= 1
            return self._built.setdefault(key, built)
        return self._built[key]

    def path_to(self, commit: str, tip: str) -> list[Candidate]:
        """Return the candidates that lead from the tip to this commit, if it is one of ours."""
        known = {each.commit: each for each in self._built.values() if isinstance(each, Candidate)}
        path = []
        while commit != tip and commit in known:
            path.append(known[commit])
            commit = path[-1].parent
        return path[::-1] if commit == tip else []

    def forget(self, unwanted: Callable[[Built], bool]) -> None:
        self._built = {key: each for key, each in self._built.items() if not unwanted(each)}

    def forget_submission(self, id: int) -> None:
        self._built = {key: each for key, each in self._built.items() if key[1] != id}

    @property
    def commits(self) -> set[str]:
        return {each.commit for each in self._built.values() if isinstance(each, Candidate)}

    def keep_only(self, parents: set[str], works: Mapping[int, Work]) -> None:
        self._built = {
            (parent, work): each
            for (parent, work), each in self._built.items()
            if parent in parents and work in works
        }
