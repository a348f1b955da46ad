"""The demo's two runs. In both, one agent's first draft has no title and fails the gate."""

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
UNTITLED_TOPIC = "eels"
STEP_SECONDS = 60.0
Report = Callable[[str, str], None]


class DemoRun:
    """Runs the nine agents on one blog, and reports each agent's steps as they happen."""

    def __init__(self, site: DemoBlog, report: Report) -> None:
        self._site, self._report = site, report
        self._refused_pushes = 0

    async def _for_each_topic(self, agent: Callable[[str], Coroutine[None, None, None]]) -> None:
        async with anyio.create_task_group() as group:
            for topic in TOPICS:
                group.start_soon(agent, topic)

    async def uncoordinated(self) -> Json:
        await self._for_each_topic(self._write_in_clone)
        await self._for_each_topic(self._push_with_retries)
        return await self._site.outcome() | {"refused_pushes": self._refused_pushes}

    async def _write_in_clone(self, topic: str) -> None:
        clone = self._site.folder / topic
        await Git(self._site.folder).run("clone", self._site.remote, clone)
        counter = clone / "counter.json"
        number = json.loads(counter.read_text())["SP"]["next"]
        counter.write_text(counter.read_text().replace(str(number), str(number + 1)))
        write_article(clone, f"SP-{number}", topic, titled=topic != UNTITLED_TOPIC)
        await commit(clone, f"Write about {topic}")
        self._report(topic, f"reads the counter and takes SP-{number}")

    async def _push_with_retries(self, topic: str) -> None:
        git = Git(self._site.folder / topic)
        for attempt in range(1, 2 * len(TOPICS)):
            if (await git.run("push", check=False)).ok:
                return self._report(topic, f"gets its push through on attempt {attempt}")
            self._refused_pushes += 1
            await git.run("pull", "--no-rebase", "--no-edit")
        return self._report(topic, "gives up")

    async def coordinated(self) -> Json:
        try:
            # `_run_cli` would kill the daemon, as it ends every process a command leaves behind.
            start = [sys.executable, "-P", "-m", "coordinatord", "start"]
            errors = self._site.folder / "start.log"
            await anyio.to_thread.run_sync(
                children.detach, start, self._site.checkout, errors, STEP_SECONDS
            )
            await self._for_each_topic(self._write_with_shim)
            log = await _run_cli("coordinatord", self._site.checkout, "log")
        finally:
            with anyio.CancelScope(shield=True):
                await _run_cli("coordinatord", self._site.checkout, "stop")
        refused = sum(entry["kind"] == "declined" for entry in log["entries"])
        return await self._site.outcome() | {"refused_pushes": refused}

    async def _write_with_shim(self, topic: str) -> None:
        worktree = Path(
            (await _run_cli("agents_shim", self._site.checkout, "start", topic))["path"]
        )
        for titled in (topic != UNTITLED_TOPIC, True):
            name = write_article(worktree, "SP-PENDING", topic, titled)
            await commit(worktree, f"Write about {topic}")
            self._report(topic, f"submits {name}")
            answer = await _run_cli("agents_shim", worktree, "submit", "--wait")
            if answer["state"] == "landed":
                return self._report(topic, f"lands as {answer['tickets'][0]}")
            self._report(
                topic, f"is {answer['state']}, numbered as it would land: {answer.get('output')}"
            )
        return None


async def _run_cli(module: str, folder: Path, *words: str) -> Json:
    lines: list[str] = []
    argv = [sys.executable, "-P", "-m", module, *words, "--json"]
    done = await processes.run(argv, folder, timeout=STEP_SECONDS, on_line=lines.append)
    answer: Json = json.loads(lines[0]) if lines else {"error": None}
    if "error" in answer:
        cause = f"`{module} {words[0]}` {done.ending}.\n{done.tail}"
        raise Error("demo_failed", cause, "Check that git is 2.38 or later.")
    return answer


async def play(announce: Callable[[str], None], report: Report) -> Json:
    with tempfile.TemporaryDirectory(prefix="coordinatord-demo-") as scratch:
        root = Path(scratch).resolve()
        # Keep the demo away from the user's git settings and data folder.
        (root / "gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.invalid\n")
        os.environ["GIT_CONFIG_GLOBAL"] = f"{root}/gitconfig"
        os.environ["XDG_DATA_HOME"] = str(root)
        os.environ["GIT_CONFIG_NOSYSTEM"] = "1"
        before, after = DemoBlog(root / "uncoordinated"), DemoBlog(root / "coordinated")
        await before.create()
        await after.create()
        announce("Nine agents, each pushing for itself")
        uncoordinated = await DemoRun(before, report).uncoordinated()
        announce("The same nine, through coordinatord")
        return {
            "uncoordinated": uncoordinated,
            "coordinated": await DemoRun(after, report).coordinated(),
        }
