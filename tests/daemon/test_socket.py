"""The protocol, as any client may use or misuse it."""

import json
import os
import random
import socket
import uuid
from contextlib import ExitStack

from agents_shim.protocol import MAX_REQUEST_BYTES, attach
from coordinatord.daemon.api.base import all_operations

from support.lab import eventually

DOCTORS = ("doctor", "try_worktree", "rehearse", "await_rehearsal_step")


def connect(lab):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    attach(connection.connect, str(lab.repo / ".git/coordinatord/daemon.sock"))
    return connection


def send(lab, line):
    with connect(lab) as connection:
        connection.sendall(line + b"\n")
        return json.loads(connection.makefile("rb").readline())


def request(op, worktree="", id=None, v=1, **args):
    fields = {"v": v, "id": id or uuid.uuid4().hex, "op": op, "worktree": str(worktree)}
    return json.dumps(fields | {"args": args}).encode()


def test_a_repeated_request_takes_effect_once_even_across_a_crash(served):
    path = served.task("twice", {"bad": "x"})
    lines = [
        request("ticket", series="SP"),
        request("evidence", path, text="Seen", source="page.txt:1"),
        request("submit", path),
    ]
    first = [send(served, line) for line in lines]
    assert served.wait(path)["state"] == "rejected"
    served.crash().serve()
    assert [send(served, line) for line in lines] == first
    assert len(served.entries("ticket", "evidence", "submitted")) == 3


def test_another_protocol_is_refused_but_can_find_the_daemon_to_stop_it(served):
    assert send(served, request("ticket", v=2, series="SP"))["error"]["code"] == "version_mismatch"
    assert send(served, request("ping", v=2))["result"]["pid"] == served.pid


def test_requests_past_the_limits_are_refused_and_change_nothing(served):
    path = served.task("wordy")
    assert send(served, b"x" * MAX_REQUEST_BYTES)["error"]["code"] == "too_large"
    assert served.call("evidence", path, text="x" * 2**21, source="a")["exit"] == 2
    refusal = served.call("evidence", path, text="x" * 70_000, source="a")["error"]
    assert "65536" in refusal["message"]
    assert served.entries("evidence") == []


def test_silent_slow_and_deaf_clients_stall_nobody(served):
    with ExitStack() as stack:
        _silent, slow, deaf = (stack.enter_context(connect(served)) for _ in range(3))
        slow.sendall(b'{"v": 1, ')
        deaf.setblocking(False)
        deaf.send((request("status") + b"\n") * 2000)
        assert served.call("ticket", series="SP")["ticket"] == "SP-152"


def test_no_request_however_strange_meets_a_bug(served):
    chance, path = random.Random(7), served.task("fuzzed", {"a": "a"})
    values = [None, True, -1, 0, 2**70, 1e308, "", " ", "SP", "fuzzed", "-x", "a\0b", "\ud800"]
    values += ["../..", "a\nb", "\x1b[2J", "é" * 5000, "a:99999999999999", [], {}, {"a": [1]}]
    operations = all_operations()
    for _ in range(1500):
        name = chance.choice(sorted(operations.keys() - {"context", "finish", "gc", *DOCTORS}))
        fields = operations[name].arguments.__struct_fields__
        args = {field: chance.choice(values) for field in fields if chance.random() < 0.9}
        line = bytearray(
            request(
                name,
                chance.choice([path, served.repo, "", "\0"]),
                **args | ({"timeout": 0} if "timeout" in fields else {}),
            )
        )
        for _ in range(chance.choice([0, 0, 0, 1, 5])):
            line[chance.randrange(len(line))] = chance.choice(b'\0\xff"{}[]:,\\ 09')
        reply = send(served, bytes(line))
        assert "result" in reply or reply["error"]["code"] != "internal_error", (line, reply)
    for line in (b"", b"[]", b"null", b"[" * 100_000, chance.randbytes(999).replace(b"\n", b"")):
        assert send(served, line)["error"]["code"] == "bad_request"
    assert served.operator("log", "--verify")["verified"]
    assert os.path.exists(path / "a")


def test_a_full_queue_and_too_many_connections_are_refused_at_once(lab):
    lowered = "import coordinatord.daemon.server as s, coordinatord.landing.submissions as q\n"
    lab.create().serve_altered(lowered + "s.MAX_CONNECTIONS, q.MAX_QUEUED = 20, 1").call("pause")
    lab.submit(lab.task("first", {"a": "a"}))
    assert lab.call("submit", lab.task("second", {"b": "b"}))["error"]["code"] == "queue_full"
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(connect(lab))
        assert lab.call("ticket", series="SP")["error"]["code"] == "busy"
    assert eventually(lambda: lab.call("ticket", series="SP").get("ticket")) == "SP-152"
