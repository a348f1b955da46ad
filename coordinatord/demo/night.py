"""The same night, twice. In both, one agent's first draft has no title and fails the check."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path

import anyio
import anyio.to_thread

from agents_shim.protocol import Error, Json
from coordinatord.demo.site import DemoBlog, commit, write_article
from coordinatord.git.commands import Git
from coordinatord.system import children, processes

TOPICS = ("ants", "bees", "cats", "dogs", "eels", "foxes", "geese", "hares", "ibises")
CARELESS = "eels"
STEP_SECONDS = 60.0
Tell = Callable[[str, str], None]


class Night:
    def __init__(self, site: DemoBlog, tell: Tell) -> None:
        self._site, self._tell = site, tell
        self._refused_pushes = 0

    async def _all(self, agent: Callable[[str], Coroutine[None, None, None]]) -> None:
        async with anyio.create_task_group() as group:
            for topic in TOPICS:
                group.start_soon(agent, topic)

    async def uncoordinated(self) -> Json:
        await self._all(self._write_alone)
        await self._all(self._push_alone)
        return await self._site.outcome() | {"refused_pushes": self._refused_pushes}

    async def _write_alone(self, topic: str) -> None:
        clone = self._site.folder / topic
        await Git(self._site.folder).run("clone", self._site.remote, clone)
        counter = clone / "counter.json"
        number = json.loads(counter.read_text())["SP"]["next"]
        counter.write_text(counter.read_text().replace(str(number), str(number + 1)))
        write_article(clone, f"SP-{number}", topic, titled=topic != CARELESS)
        await commit(clone, f"Write about {topic}")
        self._tell(topic, f"reads the counter and takes SP-{number}")

    async def _push_alone(self, topic: str) -> None:
        git = Git(self._site.folder / topic)
        for attempt in range(1, 2 * len(TOPICS)):
            if (await git.run("push", check=False)).ok:
                return self._tell(topic, f"gets its push through on attempt {attempt}")
            self._refused_pushes += 1
            await git.run("pull", "--no-rebase", "--no-edit")
        return self._tell(topic, "gives up")

    async def coordinated(self) -> Json:
        try:
            # Not through `_run`, which ends every process that its command leaves behind.
            start = [sys.executable, "-P", "-m", "coordinatord", "start"]
            errors = self._site.folder / "start.log"
            await anyio.to_thread.run_sync(
                children.detach, start, self._site.checkout, errors, STEP_SECONDS
            )
            await self._all(self._write_with_shim)
            log = await _run("coordinatord", self._site.checkout, "log")
        finally:
            with anyio.CancelScope(shield=True):
                await _run("coordinatord", self._site.checkout, "stop")
        refused = sum(entry["kind"] == "declined" for entry in log["entries"])
        return await self._site.outcome() | {"refused_pushes": refused}

    async def _write_with_shim(self, topic: str) -> None:
        worktree = Path((await _run("agents_shim", self._site.checkout, "start", topic))["path"])
        for titled in (topic != CARELESS, True):
            name = write_article(worktree, "SP-PENDING", topic, titled)
            await commit(worktree, f"Write about {topic}")
            self._tell(topic, f"submits {name}")
            answer = await _run("agents_shim", worktree, "submit", "--wait")
            if answer["state"] == "landed":
                return self._tell(topic, f"lands as {answer['tickets'][0]}")
            self._tell(
                topic, f"is {answer['state']}, numbered as it would land: {answer.get('output')}"
            )
        return None


async def _run(module: str, folder: Path, *words: str) -> Json:
    lines: list[str] = []
    argv = [sys.executable, "-P", "-m", module, *words, "--json"]
    done = await processes.run(argv, folder, timeout=STEP_SECONDS, on_line=lines.append)
    answer: Json = json.loads(lines[0]) if lines else {"error": None}
    if "error" in answer:
        cause = f"`{module} {words[0]}` {done.ending}.\n{done.tail}"
        raise Error("demo_failed", cause, "Check that git is 2.38 or later.")
    return answer


async def play(announce: Callable[[str], None], tell: Tell) -> Json:
    with tempfile.TemporaryDirectory(prefix="coordinatord-demo-") as scratch:
        root = Path(scratch).resolve()
        # Nothing is read from the user's own settings, or written beside them.
        (root / "gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.invalid\n")
        os.environ["GIT_CONFIG_GLOBAL"], os.environ["XDG_DATA_HOME"] = (
            f"{root}/gitconfig",
            str(root),
        )
        os.environ["GIT_CONFIG_NOSYSTEM"] = "1"
        before, after = DemoBlog(root / "uncoordinated"), DemoBlog(root / "coordinated")
        await before.create()
        await after.create()
        announce("Nine agents, each pushing for itself")
        uncoordinated = await Night(before, tell).uncoordinated()
        announce("The same nine, through coordinatord")
        return {
            "uncoordinated": uncoordinated,
            "coordinated": await Night(after, tell).coordinated(),
        }
