import json
import re
import sys
import tomllib

import anyio
import pytest

from agents_shim.place import locate
from coordinatord.cli.connect import LOCAL_SETTINGS, claude_problem
from coordinatord.system.layout import Layout

from support.lab import Lab, write

THEIRS = {
    "permissions": {"allow": ["Bash(make 文章)"]},
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "say done"}]}],
        "PreCompact": [],
    },
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("connect")).create().serve()
    yield lab
    lab.close()


@pytest.fixture
def lab(shared):
    for path in (shared.repo / LOCAL_SETTINGS, shared.home / ".claude.json"):
        path.unlink(missing_ok=True)
    return shared


def read(path):
    return json.loads(path.read_bytes())


def test_connecting_twice_and_disconnecting_leaves_everything_else(lab):
    local, user = lab.repo / LOCAL_SETTINGS, lab.home / ".claude.json"
    account = {"theme": "dark", "projects": {str(lab.repo): {"mcpServers": {"other": {}}}}}
    windows = "\ufeff" + json.dumps(THEIRS, indent=4).replace("\n", "\r\n")
    write(lab.root, {local: windows, "dotfiles/claude.json": json.dumps(account)})
    user.symlink_to(lab.root / "dotfiles/claude.json")
    user.chmod(0o640)

    assert lab.operator("connect", "claude")["changed"] == [str(local), str(user)]
    assert read(local)["hooks"]["Stop"][0] == THEIRS["hooks"]["Stop"][0]
    assert [*read(user)["projects"][str(lab.repo)]["mcpServers"]] == ["other", "coordinatord"]
    assert lab.operator("connect", "claude")["changed"] == []
    path = lab.task("one")
    write(path, {LOCAL_SETTINGS: "{}"})
    assert [lab.git("status", "--porcelain", cwd=each) for each in (lab.repo, path)] == ["", ""]

    assert len(lab.operator("disconnect", "claude")["changed"]) == 2
    assert (read(local), read(user)) == (THEIRS, account)
    assert user.is_symlink() and user.stat().st_mode & 0o777 == 0o640
    assert lab.operator("disconnect", "claude")["changed"] == []


@pytest.mark.parametrize("own", [{}, {"MCP_TIMEOUT": "5000"}])
def test_the_mcp_server_gets_time_to_start_unless_the_user_chose_a_limit(lab, own):
    local, env = lab.repo / LOCAL_SETTINGS, {"EDITOR": "vi"} | own
    write(lab.repo, {LOCAL_SETTINGS: json.dumps({"env": env})})
    lab.operator("connect", "claude")
    assert read(local)["env"] == {"MCP_TIMEOUT": "120000"} | env
    lab.operator("disconnect", "claude")
    assert read(local) == {"env": env}


def test_disconnecting_leaves_no_empty_tables(lab):
    write(lab.home, {".claude.json": '{"theme": "dark"}'})
    for verb in ("connect", "disconnect"):
        lab.operator(verb, "claude")
    assert read(lab.home / ".claude.json") == {"theme": "dark"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"model": "x",}', "bad_settings"),
        ("[]", "bad_settings"),
        ('{"hooks": {"Stop": ["say done"]}}', "bad_settings"),
        ("{}".encode("utf-16"), "bad_settings"),
        ('{"hooks": {"WorktreeCreate": [{"hooks": [{"command": "mine"}]}]}}', "hook_conflict"),
    ],
)
def test_settings_that_cannot_be_merged_are_refused_and_kept(lab, text, code):
    write(lab.repo, {LOCAL_SETTINGS: text})
    before = (lab.repo / LOCAL_SETTINGS).read_bytes()
    answer = lab.operator("connect", "claude")
    assert (answer["exit"], answer["error"]["code"]) == (2, code)
    assert (lab.repo / LOCAL_SETTINGS).read_bytes() == before
    assert not (lab.home / ".claude.json").exists()


def test_a_tracked_settings_file_is_refused(lab):
    write(lab.repo, {LOCAL_SETTINGS: "{}"})
    lab.git("add", "--force", LOCAL_SETTINGS)
    answer = lab.operator("connect", "claude")
    lab.git("reset")
    assert answer["error"]["code"] == "settings_tracked" and read(lab.repo / LOCAL_SETTINGS) == {}


def test_each_fault_of_the_set_up_is_diagnosed_and_connecting_mends_it(lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.home))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    local = lab.repo / LOCAL_SETTINGS

    def problem():
        found = anyio.run(claude_problem, Layout(locate(str(lab.repo))))
        return found and found.code

    write(lab.repo, {LOCAL_SETTINGS: " \n"})
    assert problem() == "not_connected"
    lab.operator("connect", "claude")
    assert problem() is None
    good = read(local)
    local.write_text(local.read_text().replace(sys.executable, "/gone/python"))
    assert problem() == "hooks_broken"
    lab.operator("connect", "claude")
    assert read(local) == good
    local.write_text(json.dumps(good | {"disableAllHooks": True}))
    assert problem() == "hooks_disabled"
    (lab.home / ".claude.json").unlink()
    assert problem() == "hooks_stale"
    assert "switches all hooks off" in lab.operator("connect", "claude")["lines"][-1]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '# Mine\r\nmodel = "x"  # fast\r\n\r\n[mcp_servers.other]\r\ncommand = "y"\r\n',
        '[mcp_servers.a]\ncommand = "y"\n\n[tui]\nx = 1\n\n[mcp_servers.b]\ncommand = "z"',
        'mcp_servers = {other = {command = "y"}}\n',
    ],
)
def test_codex_gains_one_server_and_keeps_the_rest_of_its_file(lab, text):
    file = lab.home / ".codex/config.toml"
    write(lab.root, {file: text})
    assert lab.operator("connect", "codex")["changed"] == [str(file)]
    settings, theirs = tomllib.loads(file.read_text()), tomllib.loads(text)
    assert settings["mcp_servers"].pop("coordinatord")["command"] == sys.executable
    assert settings == {"mcp_servers": {}} | theirs
    assert lab.operator("connect", "codex")["changed"] == []
    lab.operator("disconnect", "codex")
    assert file.read_bytes().decode().split() == text.split()


@pytest.mark.parametrize("text", ["model = ", 'mcp_servers.other.command = "y"\nmodel = "x"\n'])
def test_a_codex_file_that_cannot_be_edited_safely_is_kept(lab, text):
    file = lab.home / ".codex/config.toml"
    write(lab.root, {file: text})
    assert lab.operator("connect", "codex")["error"]["code"] == "bad_settings"
    assert file.read_text() == text


def test_instructions_to_push_and_settings_that_tasks_lack_are_pointed_out(lab):
    rules = [
        "Never run `git push`, and don't open a PR.",
        "Don't ask. Commit and push when done.\x1b[2J",
        "The app sends push notifications to the phone.",
        "git push origin main",
    ]
    files = {"CLAUDE.md": "\r\n".join(rules), ".claude/commands/ship.md": "Run gh pr create."}
    files[LOCAL_SETTINGS] = '{"worktree": {"sparsePaths": ["app"], "baseRef": "fresh"}}'
    write(lab.repo, files)
    said = lab.run("coordinatord", "connect", "claude").stdout
    write(lab.repo, dict.fromkeys(files))
    assert re.findall(r"\S+\.md:\d", said) == [
        "CLAUDE.md:2",
        "CLAUDE.md:4",
        ".claude/commands/ship.md:1",
    ]
    assert re.findall(r"worktree\.\w+", said) == ["worktree.sparsePaths"] and "\x1b" not in said


def test_a_worktree_hook_in_the_projects_settings_is_refused_too(lab):
    theirs = '{"hooks": {"WorktreeCreate": [{"hooks": [{"command": "mine"}]}]}}'
    write(lab.repo, {".claude/settings.json": theirs})
    answer = lab.operator("connect", "claude")
    problem = anyio.run(claude_problem, Layout(locate(str(lab.repo))))
    write(lab.repo, {".claude/settings.json": None})
    assert (answer["error"]["code"], problem.code) == ("hook_conflict", "not_connected")
