"""python -m bench.tickets: the cost of a call, tickets a second, and the idle daemon."""

import json
import selectors
import socket
import sys
import time
import uuid

import psutil

from bench.scenes import create, launch, medians, scratch, show, source_tree
from support.lab import eventually


def hammer(lab, connections, total):
    """Reserve tickets over so many connections; return tickets a second and every latency."""
    waiting, tickets, latencies = selectors.DefaultSelector(), set(), []

    def ask(connection):
        request = {"v": 1, "id": uuid.uuid4().hex, "op": "ticket", "args": {"series": "SP"}}
        connection.sendall(json.dumps(request).encode() + b"\n")
        waiting.modify(connection, selectors.EVENT_READ, time.perf_counter())

    began = time.perf_counter()
    for _ in range(connections):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(lab.repo / ".git/coordinatord/daemon.sock"))
        waiting.register(connection, selectors.EVENT_READ)
        ask(connection)
    while len(latencies) < total:
        for key, _ in waiting.select():
            tickets.add(json.loads(key.fileobj.recv(4096))["result"]["ticket"])
            latencies.append((time.perf_counter() - key.data) * 1000)
            ask(key.fileobj)
    seconds = time.perf_counter() - began
    for key in list(waiting.get_map().values()):
        key.fileobj.close()
    assert len(tickets) == len(latencies)
    return len(tickets) / seconds, sorted(latencies)


def tail_latency(lab, title, busy):
    latencies = []
    while busy() and len(latencies) < 5000:
        latencies += hammer(lab, 1, 1)[1]
        time.sleep(0.005)
    latencies.sort()
    figures = {f"p{rank}": latencies[len(latencies) * rank // 100] for rank in (50, 99)}
    show(f"ticket ms {title}", figures | {"of": len(latencies)})


def main():
    with scratch() as lab:
        daemon = psutil.Process(create(lab, source_tree(2500, 4000)).start().pid)
        lab.landed("first", {"a": "a"})
        time.sleep(5)
        before = sum(daemon.cpu_times()[:2])
        time.sleep(20)
        cpu = (sum(daemon.cpu_times()[:2]) - before) * 1000
        show("idle", {"MB": daemon.memory_info().rss / 1e6, "CPU ms in 20 s": cpu})
        calls = {
            "python": lambda: launch(lab, sys.executable, "-c", "import socket, json, click"),
            "ticket": lambda: launch(lab, "agents-shim", "ticket", "SP"),
        }
        ms = medians(calls, 100)
        show("one call, ms", ms | {"over": ms["ticket"] - ms["python"]})
        lab.submit(lab.task("busy", {"gate.sh": "while :; do :; done"}))
        eventually(lambda: lab.queue()["running"])
        until = time.monotonic() + 15
        tail_latency(lab, "while a gate keeps a core busy", lambda: time.monotonic() < until)
        lab.call("cancel", name="busy")
        rate, latencies = hammer(lab, 64, 20_000)
        show("64 connections", {"tickets a second": rate, "p99 ms": latencies[19_800]})


if __name__ == "__main__":
    main()
