"""vitest, jest and `node --test`. An id is a file and titles: `a.test.js > sums > adds`."""

from __future__ import annotations

import json
import re
import shutil

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.node import Npm
from coordinatord.toolchains.runners.base import PLUGINS, Runner

_EMPTY_SUMMARIES = {"# tests 0", "ℹ tests 0"}


class Node(Runner):
    """Loads `plugins/preload.cjs` into every node process. It adds the plugin of each runner."""

    @classmethod
    def is_used_by(cls, project: Project) -> bool:
        # `node --test` needs no package.json.
        return Npm().is_used_by(project) or any(map(project.has_suffix, (".js", ".mjs", ".cjs")))

    def install(self) -> dict[str, str]:
        project = self.run.project
        # Under its permission model, node may refuse to read the preload, and stop.
        scripts = map(project.text, project.named("package.json", "Makefile"))
        if any(re.search(r"--(experimental-)?permission\b", text) for text in scripts):
            return {}
        # Coverage reports leave out whatever is in a folder of this name.
        folder = self.run.folder / "node_modules"
        folder.mkdir()
        for plugin in PLUGINS.glob("*.cjs"):
            shutil.copyfile(plugin, folder / plugin.name)
        preload = json.dumps(str(folder / "preload.cjs"), ensure_ascii=False)
        options = self.run.environment.get("NODE_OPTIONS", "")
        return {"NODE_OPTIONS": f"{options} --require {preload}".lstrip()}

    def read_lines(self, lines: list[str]) -> None:
        # From version 22, `node --test` preloads only in test files, and there may be none.
        if not _EMPTY_SUMMARIES.isdisjoint(lines):
            self.run.tally.note_runner()

    @staticmethod
    def plain_name(test_id: str) -> str | None:
        is_ours = re.match(r"[^:]+\.\w+ > ", test_id)
        return test_id.rpartition(" > ")[2] if is_ours else None
