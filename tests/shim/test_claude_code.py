"""The real Claude Code, set up by `coordinatord connect claude` and nothing else."""

import json
from pathlib import Path

import pytest

from coordinatord.store.database import Store

from support.lab import CONFIG, article, at_once, eventually, write
from support.lab import needs as needs_programs
from support.real_clients import Offline, bash, needs, tool

pytestmark = needs("claude")
ALLOWED = ("--allowedTools", "Bash,Write,EnterWorktree,ExitWorktree,mcp__coordinatord")
COMMIT = bash("git add -A && git commit -qm 'Explain git push and git stash'")
DONE = {"text": "Done."}


def ours(name, **arguments):
    return tool(f"mcp__coordinatord__{name}", **arguments)


@pytest.fixture
def offline(lab):
    with Offline(lab, {}) as made:
        lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
        lab.create(config=CONFIG).serve()
        assert lab.operator("connect", "claude")["exit"] == 0
        yield made


def test_several_agents_get_worktrees_and_tickets_are_kept_from_pushing_and_land(lab, offline):
    def by_bash(name):
        return [
            bash(f"id=$(agents-shim ticket SP); mkdir posts; echo $id > posts/$id-{name}.md"),
            COMMIT,
            bash("git push origin HEAD:main"),
            bash("echo $COORDINATORD_TASK $COORDINATORD_PORT"),
            bash("agents-shim submit --wait"),
        ]

    def by_mcp(name):
        [(path, text)] = article(name).items()
        return [
            tool("Write", file_path=path, content=text),
            COMMIT,
            bash("echo 'git push origin HEAD:main' | sh"),
            bash("echo $COORDINATORD_TASK $COORDINATORD_PORT"),
            ours("submit"),
        ]

    turns = {"one": by_bash, "two": by_bash, "three": by_mcp, "four": by_mcp}
    offline.play({f"JOB-{name}": play(name) for name, play in turns.items()})
    runs = at_once(lambda name: offline.claude(f"JOB-{name}", "-w", name, *ALLOWED), turns)

    assert [run["exit"] for run in runs] == [0] * 4
    ports = set()
    for name, play in turns.items():
        *_, pushed, env, submitted = offline.results(f"JOB-{name}")
        assert f'working on the task "{name}"' in offline.heard(f"JOB-{name}")
        # The hook sees the plain push, and git itself stops the hidden one.
        assert ("Tasks do not push" if play is by_bash else "not let tasks push") in pushed
        assert "agents-shim submit --wait" in pushed
        assert "Landed on origin/main as SP-15" in submitted
        assert env.split()[0] == name
        ports.add(env.split()[1])
    assert len(ports) == 4
    assert sorted(path[9:12] for path in lab.files("posts")) == ["152", "153", "154", "155"]
    assert len(lab.history()) == 5 and lab.tip_passed()
    assert lab.git("status", "--porcelain") == ""
    eventually(lambda: {task["agent"] for task in lab.call("status")["tasks"]} == {"ended"})


def test_a_subagent_has_its_own_task_and_each_is_reminded_of_its_own_work(lab, offline):
    def subagent(prompt, **options):
        return tool("Agent", prompt=prompt, description="help", run_in_background=False, **options)

    env = bash("echo $COORDINATORD_TASK")
    parent = lab.task("parent", {"parent.txt": "1"})
    offline.play(
        {
            "PARENT": [
                subagent("ISOLATED", isolation="worktree"),
                subagent("GUEST"),
                env,
                tool("Write", file_path=str(lab.repo / "stray"), content="x"),
            ],
            "ISOLATED": [
                env,
                bash(f"touch {parent}/stray"),
                bash("touch child.txt"),
                COMMIT,
                DONE,
                ours("submit", worktree=str(parent)),
            ],
            "GUEST": [ours("status")],
        }
    )
    offline.claude("PARENT", *ALLOWED, launcher=("agents-shim", "exec", "parent", "--"))

    name, strayed, *_, submitted = offline.results("ISOLATED")
    assert name.startswith("agent-") and f'task "{name}"' in offline.heard("ISOLATED")
    assert "worktrees other than this task's" in strayed
    assert "Your commits to child.txt are not submitted" in offline.heard("ISOLATED")
    assert "Landed" in submitted
    assert "child.txt" in lab.files() and "parent.txt" not in lab.files()
    assert "Task parent" in offline.results("GUEST")[0]
    assert "are not submitted" not in offline.heard("GUEST")
    *_, own_name, refused = offline.results("PARENT")
    assert own_name == "parent" and str(parent / "stray") in refused
    assert "Your commits to parent.txt are not submitted" in offline.heard("PARENT")
    assert [entry["task"] for entry in lab.entries("reminded")] == [name, "parent"]
    tasks = Store(lab.repo / ".git/coordinatord/state.db").tasks.all()
    assert [task.agent.vendor for task in tasks] == ["anthropic"] * 2
    for task, prompt in zip(tasks, ("PARENT", "ISOLATED"), strict=True):
        assert prompt in Path(task.agent.transcript).read_text()
    assert not (lab.repo / "stray").exists() and not (parent / "stray").exists()


def test_the_operators_own_claude_is_free_until_it_enters_a_worktree(lab, offline):
    offline.play(
        {
            "OPERATOR": [
                bash("echo 1 > page.txt && git stash && git stash pop && git commit -qam Mine"),
                bash("git push -q && coordinatord pause"),
                tool("EnterWorktree", name="aside"),
                bash("git stash"),
                bash("echo $COORDINATORD_TASK"),
                tool("ExitWorktree", action="remove", discard_changes=True),
            ]
        }
    )
    offline.claude("OPERATOR", *ALLOWED)

    *_, stashed, name, _ = offline.results("OPERATOR")
    assert lab.history()[0] == "Mine" and lab.queue()["state"] == "paused"
    assert "Status:\n(clean)" in offline.heard("OPERATOR")
    assert 'working on the task "aside"' in offline.heard("OPERATOR")
    assert "share one stash" in stashed and name == "aside"
    assert [entry["task"] for entry in lab.entries("finished")] == ["aside"]


def test_without_a_daemon_an_agent_works_on_and_is_told_and_no_worktree_is_made(lab, offline):
    path = lab.task("lone")
    lab.operator("stop")
    offline.play({"LONE": [bash("touch made; git push origin HEAD:main")]})
    offline.claude("LONE", *ALLOWED, cwd=path)

    assert (path / "made").exists() and "not let tasks push" in offline.results("LONE")[0]
    assert "not guarding this agent" in offline.heard("LONE")
    refused = lab.run("claude", "-p", "--worktree", "late", stdin="LONE")
    assert refused.returncode and "coordinatord start" in refused.stderr


def test_a_bare_repositorys_worktree_is_connected_once_its_settings_are_copied(lab):
    with Offline(lab, {"BARE": [bash("git stash"), ours("status")]}) as offline:
        lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
        lab.create().git("clone", "--bare", lab.remote, lab.root / "bare.git")
        lab.repo = lab.root / "linked"
        lab.git("worktree", "add", lab.repo, "main", cwd=lab.root / "bare.git")
        assert lab.serve().operator("connect", "claude")["error"]["code"] == "settings_unshared"
        lab.configure(CONFIG + '[worktree]\ncopy = [".claude/settings.local.json"]\n')
        assert lab.operator("connect", "claude")["exit"] == 0
        offline.claude("BARE", "-w", "one", *ALLOWED)

        stashed, status = offline.results("BARE")
        assert "share one stash" in stashed and "Task one" in status


def test_a_task_has_the_instructions_and_files_of_the_clients_own_worktrees(lab):
    lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
    lab.repo = lab.root / "my company/repo"
    names = ("CLAUDE.local.md", "../CLAUDE.md", "../.claude/rules/deep/style.md")
    listing = bash("cat .env app/.env build/a.key; ls packages")
    with Offline(lab, {"NATIVE": [listing], "TASK": [listing]}) as offline:
        ignored = ".env\nbuild/\npackages/\n.claude/\n"
        lab.create({".gitignore": ignored, ".worktreeinclude": ".env\nbuild/*.key\n", "app/a": ""})
        files = (*names, ".env", "app/.env", "build/a.key", "packages/x/.env")
        write(lab.repo, {name: f"Text of {name}.\n" for name in files})
        write(lab.repo, {"../CLAUDE.local.md": "See @style.md", "../style.md": "Imported."})
        approved = {"projects": {str(lab.repo): {"hasClaudeMdExternalIncludesApproved": True}}}
        write(lab.home, {".claude/.claude.json": json.dumps(approved)})
        offline.claude("NATIVE", "-w", "native", *ALLOWED)
        assert lab.serve().operator("connect", "claude")["exit"] == 0
        offline.claude("TASK", "-w", "task", *ALLOWED)

        assert "Text of build/a.key" in offline.results("TASK")[0]
        assert offline.results("TASK") == offline.results("NATIVE")
        for marker in ("NATIVE", "TASK"):
            assert [offline.heard(marker).count(f"Text of {name}") for name in names] == [1, 1, 1]
            assert "Imported." in offline.heard(marker)
        assert lab.git("status", "--porcelain", cwd=lab.task("task")) == ""


@needs_programs("bwrap", "socat")
def test_in_the_sandbox_the_shim_points_to_the_tools_and_those_land_the_work(lab, offline):
    commit = bash("echo a > a && git add a && git commit -qm Add")
    offline.play({"BOXED": [commit, bash("agents-shim submit --wait"), ours("submit")]})
    offline.claude("BOXED", "-w", "boxed", "--settings", '{"sandbox": {"enabled": true}}', *ALLOWED)

    _, refused, submitted = offline.results("BOXED")
    assert "MCP tool" in refused and "Landed" in submitted
