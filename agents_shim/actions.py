"""The few operations that take more than one request, shared by the command line and MCP."""

from __future__ import annotations

import os
import sys
import time

from agents_shim.client import ABSENT_SECONDS, RESTART_SECONDS, Client
from agents_shim.protocol import NO_DAEMON, USAGE, Error, Json
from agents_shim.rendering import say
from agents_shim.text import TAIL_CHARACTERS, redact, tail

RUN_SECONDS = 600.0


def start(
    client: Client,
    name: str,
    series: str | None,
    spec: str | None,
    read_only: bool,
    from_task: str | None = None,
) -> Json:
    spec, origin = spec and redact(spec), _if_given(from_task=from_task)
    return client.call("start", name=name, series=series, spec=spec, read_only=read_only, **origin)


def _if_given(**arguments: object) -> Json:
    """A daemon that was started before an upgrade refuses an argument that it does not know."""
    return {name: value for name, value in arguments.items() if value is not None}


def enqueue(client: Client, message: str | None) -> Json:
    return client.call("submit", **_if_given(message=message and redact(message)))


def submit(client: Client, wait: bool, timeout: float, message: str | None = None) -> Json:
    answer = enqueue(client, message)
    return wait_for_outcome(client, timeout, answer["id"]) if wait else answer


def wait_for_outcome(client: Client, timeout: float, submission: int | None = None) -> Json:
    """Wait for the decision. A failure that is not confirmed yet is shown on stderr at once."""
    if submission is None:
        client.call("ping")  # If no daemon runs at all, that is said without the long delay.
    deadline, suspicion = time.monotonic() + timeout, ""
    while True:
        left = max(0.0, deadline - time.monotonic())
        answer = _wait(client, submission, left, suspicion)
        if (
            answer["state"] != "queued"
            or answer.get("suspicion", suspicion) == suspicion
            or not left
        ):
            return answer
        submission, suspicion = answer["id"], answer["suspicion"]
        print(say(answer | {"next": None}), file=sys.stderr, flush=True)


def wait_for_news(client: Client, timeout: float, submitted: Json | None = None) -> Json:
    """Also end at a new suspicion, for a caller that cannot be shown anything while it waits."""
    known = submitted or client.call("wait", timeout=0)
    suspicion = known.get("suspicion") or ""
    return _wait(client, known["id"], timeout, suspicion)


def _wait(client: Client, submission: int | None, timeout: float, suspicion: str) -> Json:
    """Wait also through a slow restart, since an agent that gives up never hears the outcome."""
    try:
        return _patient(client, timeout).call(
            "wait", submission=submission, timeout=timeout, known_suspicion=suspicion
        )
    except Error as error:
        if error.code != "no_daemon":
            raise
        raise Error(
            error.code,
            "The daemon has stopped. Your submission is kept, and goes on once the daemon runs.",
            "Ask the operator to run `coordinatord start`, then run `agents-shim wait`.",
            NO_DAEMON,
        ) from None


def check(client: Client, timeout: float) -> Json:
    """A check can wait minutes for its turn, so it too waits through a slow restart."""
    client.call("ping")  # If no daemon runs at all, that is said without the long delay.
    return _patient(client, timeout).call("check", timeout=timeout)


def _patient(client: Client, timeout: float) -> Client:
    return Client(client.place, max(RESTART_SECONDS, min(timeout, ABSENT_SECONDS)))


def evidence(
    client: Client,
    text: str | None,
    source: str | None,
    run: str | None,
    timeout: float = RUN_SECONDS,
    folder: str | None = None,
) -> Json:
    if run and not source:
        from agents_shim.launch import environment

        outcome = _run_command(run, timeout, folder, environment(client.call("task")))
        return client.call("evidence", text=redact(text or run), source=redact(run), run=outcome)
    if text and source and not run:
        return client.call("evidence", text=redact(text), source=redact(source))
    raise Error(
        "usage",
        "Evidence needs one source: a file and line, a commit, a URL, or a command to run.",
        'agents-shim evidence "TEXT" --source FILE:LINE, or agents-shim evidence --run "COMMAND"',
        USAGE,
    )


def _run_command(command: str, timeout: float, folder: str | None, env: dict[str, str]) -> Json:
    """Run a command in the agent's own environment, so a daemon restart does not stop it."""
    import subprocess
    import tempfile

    from agents_shim import supervisor

    lifeline, held_end = os.pipe()
    with tempfile.TemporaryFile() as output:
        with open(lifeline), open(held_end, "w") as held:
            child = subprocess.Popen(
                supervisor.command_line(["/bin/sh", "-c", command], lifeline),
                cwd=folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lifeline],
                start_new_session=True,
            )
            try:
                status = child.wait(timeout)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                held.close()  # The supervisor stops the command when this pipe closes.
                child.wait()
        size = output.seek(0, os.SEEK_END)
        output.seek(max(0, size - 16 * TAIL_CHARACTERS))
        return {"status": status, "output": tail(output.read().decode(errors="replace"))}


def finish(client: Client, name: str | None, force: bool) -> Json:
    return client.call("finish", name=name, force=force, pid=os.getpid())
