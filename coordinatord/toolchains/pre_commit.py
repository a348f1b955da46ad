"""The pre-commit framework, and prek, which reads the same file, when a gate runs their hooks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from coordinatord.toolchains.base import CommandPart, Invocation, NextLevel, Project, Toolchain

_CONFIG = ".pre-commit-config.yaml"
_VALUED_OPTIONS = ("-c", "--config", "--hook-stage", "--color", "--from-ref", "--to-ref", "--files")
# These choose the files and the stages of every hook.
_GLOBAL_SETTINGS = ("files", "exclude", "default_stages")
# A new name or a new version of a dependency does not change what a hook is there to check.
_NOT_COMPARED = ("name", "description", "additional_dependencies")


class PreCommit(Toolchain):
    def is_used_by(self, project: Project) -> bool:
        return _CONFIG in project.files

    def follow(self, invocation: Invocation) -> list[NextLevel]:
        if invocation.program not in ("pre-commit", "prek"):
            return []
        if invocation.operands(*_VALUED_OPTIONS)[:1] not in ([], ["run"]):
            return []
        import yaml

        file = invocation.option("-c", "--config") or _CONFIG
        try:
            return [*_hooks(invocation, file, yaml.safe_load(invocation.read(file) or ""))]
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError):
            return []  # The framework cannot run these hooks either.


def _hooks(invocation: Invocation, file: str, config: dict[str, Any]) -> Iterator[NextLevel]:
    """Yield the hooks that the command runs. They all run at the top of the repository."""
    settings = [config.get(key) for key in _GLOBAL_SETTINGS]
    yield NextLevel("", part=CommandPart(file, "the settings"), text=repr(settings))
    chosen = invocation.operands(*_VALUED_OPTIONS)[1:] if "--files" not in invocation.words else []
    stage = (invocation.option("--hook-stage") or "pre-commit").removeprefix("pre-")
    by_id: dict[str, list[dict[str, Any]]] = {}
    for repository in config["repos"]:
        for hook in repository["hooks"]:
            stages = hook.get("stages") or config.get("default_stages") or [stage]
            # "commit" and "push" are the older names of "pre-commit" and "pre-push".
            is_in_stage = stage in (each.removeprefix("pre-") for each in stages)
            if is_in_stage and (not chosen or {hook["id"], hook.get("alias")} & {*chosen}):
                by_id.setdefault(hook["id"], []).append(hook)
    for name, hooks in by_id.items():
        compared = [
            sorted(each for each in h.items() if each[0] not in _NOT_COMPARED) for h in hooks
        ]
        script = "\n".join(map(_command, hooks))
        yield NextLevel("", script, part=CommandPart(file, f"the hook {name}"), text=repr(compared))


def _command(hook: dict[str, Any]) -> str:
    """Return what a hook runs, or nothing if that is written in the hook's own repository."""
    language, entry = hook.get("language"), str(hook.get("entry", ""))
    if not entry or language in ("fail", "pygrep"):  # Their entry is a message or a pattern.
        return ""
    prefix = {"script": "./", "unsupported_script": "./", "docker_image": "docker run "}
    return " ".join([prefix.get(str(language), "") + entry, *map(str, hook.get("args", ()))])
