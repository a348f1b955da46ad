"""Go. Its build cache is outside the checkout and is keyed by content, so it needs no care."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import LockVersions, Project, RunProgram
from coordinatord.toolchains.others import KnownByOneFile


class Go(KnownByOneFile):
    marker, test = "go.mod", "go test ./..."
    runtimes = ("go",)
    lock_files = ("go.sum",)

    def generate_commands(self, project: Project) -> list[str]:
        sources = map(project.content, project.matching("*.go"))
        return ["go generate ./..."] if any(b"//go:generate" in each for each in sources) else []

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step[:3]) != ["go", "mod", "download"]:
            return None
        return project.fingerprints(project.named("go.mod", "go.sum", "go.work", "go.work.sum"))

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        """The pins are in go.mod, which must stay as it is. go.sum only holds their checksums."""
        manifest = path.with_name("go.mod")
        if not manifest.is_file():
            return Finished(1, "There is no go.mod beside go.sum.", 0.0)
        pinned = manifest.read_bytes()
        sums = sorted({*versions.ours.splitlines(), *versions.theirs.splitlines()})
        # `tidy` drops unused checksums, but it also rewrites a go.mod that is not tidy.
        for command in (["go", "mod", "tidy"], ["go", "mod", "download"]):
            path.write_bytes(b"".join(line + b"\n" for line in sums))
            finished = await run(command, path.parent)
            if manifest.read_bytes() != pinned:
                manifest.write_bytes(pinned)
                said = "The merged go.mod needs changes. Run `go mod tidy`."
                finished = replace(finished, status=1, tail=said)
            if finished.ok or finished.status is None:
                break
        return finished
