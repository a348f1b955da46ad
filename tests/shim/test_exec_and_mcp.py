import json
import signal
import subprocess
import tomllib
from contextlib import closing

import anyio
import mcp
from mcp.types import Implementation

from agents_shim import cli
from agents_shim.console import JsonCommand
from coordinatord.cli.claude_settings import MCP_COMMAND
from coordinatord.store.database import Store

from support import other_clients
from support.lab import article, eventually, write
from support.real_clients import needs


def agent(lab):
    with closing(Store(lab.repo / ".git/coordinatord/state.db")) as store:
        return store.tasks.all()[-1].agent


def test_exec_runs_a_command_in_the_task_with_its_input_environment_and_status(served):
    script = 'cat; pwd; echo "$COORDINATORD_TASK $COORDINATORD_PORT $1"; yes | head -0; exit 7'
    command = ("agents-shim", "exec", "my task", "--ticket", "SP", "--", "sh", "-c", script)
    done = served.run(*command, "sh", "--json", stdin="typed\n")
    task = served.call("start", name="my task")
    assert (
        done.stdout == f"typed\n{task['path']}\nmy task {task['env']['COORDINATORD_PORT']} --json\n"
    )
    assert (done.returncode, done.stderr, task["ticket"]) == (7, "", "SP-152")

    missing = served.run("agents-shim", "exec", "other", "--json", "--", "no-such-client")
    assert json.loads(missing.stdout)["error"]["code"] == "no_command"
    assert len(served.call("status")["tasks"]) == 1


def test_exec_becomes_the_client_so_its_signals_and_its_end_are_the_clients(served):
    write(served.root, {"codex": "#!/bin/sh\necho $$\nexec cat\n"})
    with subprocess.Popen(
        ["agents-shim", "exec", "one", "--", served.root / "codex"],
        cwd=served.repo,
        env=served.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as client:
        assert int(client.stdout.readline()) == client.pid
        [task] = served.call("status")["tasks"]
        assert (task["agent"], agent(served).vendor) == ("running", "openai")
        client.terminate()
        assert client.wait(30) == -signal.SIGTERM
    eventually(lambda: served.call("status")["tasks"][0]["agent"] == "ended")


def test_a_task_goes_from_start_to_finish_through_mcp_alone(served):
    command, *args = MCP_COMMAND
    server = mcp.StdioServerParameters(command=command, args=args, cwd=served.repo, env=served.env)

    async def work():
        who = Implementation(name="gemini-cli-mcp-client", version="1")
        async with mcp.Client(server, client_info=who) as client:

            async def use(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result.content
                return result.content[0].text

            commands = {each.name for each in vars(cli).values() if isinstance(each, JsonCommand)}
            offered = {tool.name for tool in (await client.list_tools()).tools}
            assert offered == commands - {"exec", "mcp"} | {"evidence_run"}

            assert "Next: Run `agents-shim start NAME`" in await use("submit", fails=True)
            started = await use("start", name="one", ticket="SP", spec="Be brief")
            here = {"worktree": started.rpartition("cd ")[2]}
            assert "SP-152" in started and "spec: Be brief" in await use("status", **here)
            assert await use("ticket", series="SP", **here) == "SP-153"
            assert "page.txt" in await use("context", query="title page", **here)
            assert "Recorded" in await use("evidence", text="A title", source="page.txt:1", **here)
            assert "status 3" in await use("evidence_run", command="test -f .git && exit 3", **here)
            assert "No advisor answered" in await use("ask", question="Why?", **here)
            assert "Next:" in await use("dispute", True, finding=1, reason="No", **here)
            served.commit(here["worktree"], {"bad": "1"})
            assert "bad is broken" in await use("check", True, **here)
            served.commit(here["worktree"], {"bad": None} | article("one", "SP-152"))
            assert "Queued" in await use("submit", wait=False, message="Add one", **here)
            assert "Landed on origin/main as SP-152" in await use("wait", **here)
            assert agent(served).vendor == "google"
            assert "has landed" in await use("start", name="two", from_task="one")
            assert "Merged" in await use("sync", **here)
            assert "Finished one" in await use("finish", **here)

    anyio.run(work)
    assert served.entries("evidence")[0]["text"] == "A title"
    assert served.history()[0] == "Add one"


@needs("codex")
def test_the_real_codex_is_offered_the_tools_once_connected(lab):
    with other_clients.offline(lab, "codex", {}) as (table, requests):
        lab.create().serve().operator("connect", "codex")
        options = tomllib.loads(table)["agents"]["other"]["args"]
        # Or else its first request might leave before the server is up.
        options += ["-c", "mcp_servers.coordinatord.required=true"]
        done = lab.run(
            "agents-shim", "exec", "one", "--", "codex", "exec", "-m", "scripted", *options, "Hello"
        )
        assert done.returncode == 0, done.stderr
        assert "mcp__coordinatord" in requests()[-1]
