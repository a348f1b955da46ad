"""Build tools of which only the test command is known. Their set-ups always run from clean."""

from __future__ import annotations

from typing import ClassVar

from coordinatord.toolchains.base import Project, Toolchain


class Scripts(Toolchain):
    """A test script with one of the customary names."""

    NAMES = ("check.sh", "test.sh", "scripts/check.sh", "scripts/test.sh", "script/test")

    def is_used_by(self, project: Project) -> bool:
        return any(name in project.files for name in self.NAMES)

    def test_command(self, project: Project) -> str | None:
        name = next(name for name in self.NAMES if name in project.files)
        is_executable = (project.folder / name).stat().st_mode & 0o100
        return f"./{name}" if is_executable else f"sh {name}"


class KnownByOneFile(Toolchain):
    marker: ClassVar[str]
    test: ClassVar[str]

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named(self.marker))

    def test_command(self, project: Project) -> str | None:
        return self.test if self.marker in project.files else None


class Gradle(KnownByOneFile):
    marker, test = "gradlew", "./gradlew test"


class Maven(KnownByOneFile):
    marker, test = "pom.xml", "mvn -q test"


class Mix(KnownByOneFile):
    marker, test = "mix.exs", "mix test"
