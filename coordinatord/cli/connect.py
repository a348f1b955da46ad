"""Sets up a client to work with the daemon, and undoes that."""

from __future__ import annotations

import os
from pathlib import Path

import anyio
import click

from agents_shim import hooks
from agents_shim.console import command
from agents_shim.place import Place, locate
from agents_shim.protocol import USAGE, Error, Json, encode
from coordinatord.cli import claude_notes
from coordinatord.cli.claude_notes import LOCAL_SETTINGS
from coordinatord.cli.claude_settings import (
    CONNECT_MILLISECONDS,
    CONNECT_VARIABLE,
    MCP_COMMAND,
    SERVER,
    TOOL_SECONDS,
    hook_settings,
    mcp_config,
)
from coordinatord.cli.daemon import ensure_running
from coordinatord.cli.settings_file import SettingsFile
from coordinatord.config import in_force
from coordinatord.git.commands import Git, forget_callers_repository
from coordinatord.system import processes
from coordinatord.system.layout import Layout
from coordinatord.system.patterns import matcher

_CONNECT = "coordinatord connect claude"
client_argument = click.argument("client", metavar="CLIENT", type=click.Choice(["claude", "codex"]))


@command(_CONNECT)
@client_argument
def connect(client: str) -> Json:
    """Set up Claude Code or Codex for this repository, and start the daemon."""
    place = locate()
    layout = Layout(place)
    forget_callers_repository()
    daemon = ensure_running(place)
    notes = [daemon["message"], *daemon["lines"]]
    if client == "claude":
        _require_reach(layout)
        anyio.run(_keep_out_of_git, layout)
        files, launch = _claude(layout, wanted=True), "claude --worktree NAME"
        notes += claude_notes.unapplied_settings(layout)
        notes += [f"{off.message} {off.next}"] if (off := _switched_off(layout)) else []
    else:
        files, launch = [_codex(wanted=True)], "agents-shim exec NAME -- codex --no-daemon"
    notes += claude_notes.instructions_to_push(layout.checkout)
    answer = _save(client, files, "Connected {}.", "{} is already connected.")
    return answer | {"pid": daemon["pid"], "lines": answer["lines"] + notes, "next": launch}


@command("coordinatord disconnect claude")
@client_argument
def disconnect(client: str) -> Json:
    """Take out of a client's settings what `connect` put in."""
    files = _claude(Layout(locate()), wanted=False) if client == "claude" else [_codex(False)]
    return _save(client, files, "Disconnected {}.", "{} is not connected.")


def _save(client: str, files: list[SettingsFile], done: str, needless: str) -> Json:
    changed = [str(file.path) for file in files if file.save()]
    return {
        "client": client,
        "changed": changed,
        "message": (done if changed else needless).format(client),
        "lines": [f"Updated {path}." for path in changed],
    }


def _project(layout: Layout) -> Path:
    """The folder by which Claude Code knows the repository, from any of its worktrees."""
    place = Place(str(layout.checkout))
    if place.private == place.common:
        return layout.checkout
    return layout.common.parent if layout.common.name == ".git" else layout.common


def _require_reach(layout: Layout) -> None:
    """Claude Code applies local settings to other worktrees only from the main one."""
    copied = matcher(in_force.load(layout).worktree.copy)
    if _project(layout) != layout.checkout and not copied(LOCAL_SETTINGS):
        raise Error(
            "settings_unshared",
            f"{layout.checkout} is a linked worktree, so its settings would not reach the tasks.",
            f'Add copy = ["{LOCAL_SETTINGS}"] under [worktree] in coordinator.toml, and repeat.',
            USAGE,
        )


def _claude(layout: Layout, wanted: bool) -> list[SettingsFile]:
    settings = SettingsFile(layout.checkout / LOCAL_SETTINGS)
    ours = hook_settings(layout.state)["hooks"]
    if wanted:
        _require_no_other_worktree_hook(layout)
    _merge_hooks(settings, ours if wanted else {event: [] for event in ours})
    # Claude Code keeps a project's own MCP servers here, and applies them in its worktrees.
    user = SettingsFile(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))
    servers = ("projects", str(_project(layout)), "mcpServers")
    if wanted:
        user.table(*servers).update(mcp_config()["mcpServers"])
        settings.table("env").setdefault(CONNECT_VARIABLE, CONNECT_MILLISECONDS)
    else:
        user.remove(*servers, SERVER)
        if settings.find("env").get(CONNECT_VARIABLE) == CONNECT_MILLISECONDS:
            settings.remove("env", CONNECT_VARIABLE)
    return [settings, user]


def _is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and f"from {hooks.__name__} " in str(handler.get("command"))


def _groups(settings: SettingsFile, event: str) -> list[Json]:
    groups = settings.expect(settings.find("hooks").get(event, []), list, event)
    for group in groups:
        settings.expect(
            settings.expect(group, dict, f"a hook of {event}").get("hooks"), list, "hooks"
        )
    return groups


def _require_no_other_worktree_hook(layout: Layout) -> None:
    """Claude Code would run both hooks, and the agent could end up outside its task."""
    for path, _ in claude_notes.settings_in_force(layout):
        try:
            groups = _groups(SettingsFile(path), "WorktreeCreate")
        except Error:
            continue  # Malformed hooks do not run.
        if not all(_is_ours(handler) for group in groups for handler in group["hooks"]):
            raise Error(
                "hook_conflict",
                f"{path} has a WorktreeCreate hook, and only one can make the worktree.",
                "Move what it does to [worktree] setup in coordinator.toml, and remove it.",
                USAGE,
            )


def _merge_hooks(settings: SettingsFile, wanted: Json) -> None:
    """Replace our hooks with the wanted ones, also those that another installation wrote."""
    for event, ours in wanted.items():
        groups, merged = _groups(settings, event), []
        for group in groups:
            theirs = [handler for handler in group["hooks"] if not _is_ours(handler)]
            if group in ours and group not in merged:
                merged.append(group)
            elif theirs or not group["hooks"]:
                merged.append(group | {"hooks": theirs})
        if merged := merged + [group for group in ours if group not in merged]:
            settings.table("hooks")[event] = merged
        elif groups:
            settings.remove("hooks", event)


async def _keep_out_of_git(layout: Layout) -> None:
    """Make git ignore the settings file in every worktree, since it names this machine's Python."""
    git, exclude = Git(layout.checkout), layout.common / "info/exclude"
    rules = exclude.read_bytes() if exclude.exists() else b""
    if (rule := f"**/{LOCAL_SETTINGS}".encode()) not in rules.splitlines():
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            separator = b"\n" if rules and not rules.endswith(b"\n") else b""
            file.write(separator + rule + b"\n")
    # Status 1 also stands for a file that is tracked.
    if (await git.run("check-ignore", "--quiet", LOCAL_SETTINGS, check=False)).status == 1:
        raise Error(
            "settings_tracked",
            f"Git does not ignore {LOCAL_SETTINGS}, which is to hold paths of this machine.",
            f"Run `git rm --cached {LOCAL_SETTINGS}` if it is tracked, and add it to .gitignore.",
            USAGE,
        )


def _switched_off(layout: Layout) -> Error | None:
    for path, settings in claude_notes.settings_in_force(layout):
        off = settings.get("disableAllHooks")
        if off:
            return Error(
                "hooks_disabled", f"{path} switches all hooks off.", "Remove disableAllHooks."
            )
        if off is not None:
            break
    return None


async def claude_problem(layout: Layout) -> Error | None:
    """Return why Claude Code would not work with the daemon; `not_connected` if never set up."""
    try:
        groups = _groups(SettingsFile(layout.checkout / LOCAL_SETTINGS), "SessionStart")
        if not (ours := [each for group in groups for each in group["hooks"] if _is_ours(each)]):
            return Error("not_connected", "Claude Code is not connected.", _CONNECT)
        files = _claude(layout, wanted=True)
    except Error as error:
        return error
    event = encode({"hook_event_name": "SessionStart", "cwd": str(layout.checkout)}).decode()
    outside = {"CLAUDE_ENV_FILE": "", "CLAUDE_PROJECT_DIR": ""}
    ran = await processes.run(
        ours[0]["command"], layout.checkout, timeout=30, env=outside, stdin=event
    )
    if not ran.ok:
        return Error("hooks_broken", f"Claude Code's hook {ran.ending}.\n{ran.tail}", _CONNECT)
    if stale := [file.path for file in files if file.changed]:
        return Error("hooks_stale", f"{stale[0]} is incomplete, or from another install.", _CONNECT)
    return _switched_off(layout)


def _codex(wanted: bool) -> SettingsFile:
    """Edit the user's Codex settings, since a repository's own would not apply in its worktrees."""
    import tomlkit

    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    settings = SettingsFile(home / "config.toml", tomlkit.parse, tomlkit.dumps)
    if not wanted:
        settings.remove("mcp_servers", SERVER)
        return settings
    ours = {
        "command": MCP_COMMAND[0],
        "args": MCP_COMMAND[1:],
        "tool_timeout_sec": TOOL_SECONDS,
        "default_tools_approval_mode": "approve",
        # MCP servers run outside Codex's sandbox, and this tool runs any command.
        "tools": {"evidence_run": {"approval_mode": "prompt"}},
    }
    theirs = settings.find("mcp_servers", SERVER)
    if not theirs:
        settings.data.setdefault("mcp_servers", tomlkit.table(is_super_table=True))[SERVER] = ours
    elif (theirs.get("command"), theirs.get("args")) != (ours["command"], ours["args"]):
        theirs.update(command=ours["command"], args=ours["args"])
    return settings
