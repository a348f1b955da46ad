"""The chain of candidates over the lineup, kept between changes so that each is built once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agents_shim.protocol import Error
from coordinatord.landing.candidates.builder import MAX_CHAIN, Base, Candidate, CandidateBuilder
from coordinatord.landing.candidates.work import Work
from coordinatord.store.outcomes import Refusal

Built = Candidate | Refusal | Error


@dataclass
class Walk:
    candidates: list[Candidate] = field(default_factory=list)
    missing: tuple[Base, Work] | None = None
    """What to build next."""
    unbuilt: int = 0
    contested: bool = False
    """One waits to see whether what it clashes with lands."""
    refused: dict[int, Refusal] = field(default_factory=dict)
    stalled: Error | None = None
    """Why a submission cannot be built, through no fault of its own."""


class Chain:
    def __init__(self, builder: CandidateBuilder) -> None:
        self._builder = builder
        self._built: dict[tuple[str, int], Built] = {}
        self.building = 0

    def walk(self, tip: Base, lineup: Sequence[int], works: Mapping[int, Work]) -> Walk:
        """Follow the lineup from the tip, for as far as candidates have been built."""
        walk, base, near = Walk(), tip, lineup[:MAX_CHAIN]
        for at, submission in enumerate(near):
            built = self._built.get((base.commit, submission))
            if isinstance(built, Refusal):
                # If it clashes only with what is ahead of it, it waits to see whether that lands.
                walk.contested = True
                alone = self._built.get((tip.commit, submission))
                if alone is None:
                    walk.missing = walk.missing or (tip, works[submission])
                elif isinstance(alone, Refusal):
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
                if built.broken:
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

    def keep_only(self, parents: set[str], works: Mapping[int, Work]) -> None:
        self._built = {
            (parent, work): each
            for (parent, work), each in self._built.items()
            if parent in parents and work in works
        }
