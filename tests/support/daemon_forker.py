"""Starts daemons by forking a process that has already imported the product.

The imports take a third of a second, which is longer than the rest of a typical test. Each daemon
is still a process of its own, with its own session, folder and environment.
"""

import gc
import json
import os
import pkgutil
import signal
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module

_one_at_a_time = threading.Lock()


def fork_daemon(code, checkout, env, error_log):
    """Run `code` and then the daemon. Return what it printed as it became ready, or failed."""
    with _one_at_a_time:
        forker = _forker()
        print(json.dumps([code, str(checkout), env, str(error_log)]), file=forker.stdin, flush=True)
        return json.loads(json.loads(forker.stdout.readline()))


@cache
def _forker():
    """It ends when this process does, since that closes its input."""
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        cwd="/",
        env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _import_the_daemon():
    for name in ("git", "psutil", "anyio._backends._asyncio", "coordinatord.cli.daemon"):
        import_module(name)
    package = import_module("coordinatord.daemon")
    for module in pkgutil.walk_packages(package.__path__, "coordinatord.daemon."):
        import_module(module.name)
    gc.freeze()  # Otherwise each child's first collection would copy all these pages.


def _become_a_daemon(output, code, checkout, env, error_log):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(checkout)
    os.environ.clear()
    os.environ.update(env)
    errors = os.open(error_log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), output, errors)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv[1:] = ["serve", "--detached", "--json"]
    exec(code, {})
    import_module("coordinatord.cli").main()


def _answer_requests():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the daemons.
    for line in sys.stdin:
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.close(reader)
            _become_a_daemon(writer, *json.loads(line))
        os.close(writer)
        with open(reader) as output:
            print(json.dumps(output.read()), flush=True)


if __name__ == "__main__":
    _import_the_daemon()
    _answer_requests()
