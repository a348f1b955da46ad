"""python -m soak.run [--agents 32 --submissions 1000 --kills 100 --seed 1], from tests/.

The seed fixes what each agent writes and which faults come in which order; timing is the machine's.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from soak.audit import audit
from support.lab import CONFIG, Lab, article, eventually, write

MAX_TRIES = 200
# A gate fails or hangs by chance at most once on each piece of work, so blame for it is a fault.
GATE = """\
newest=$(git log -1 --format=%s | tr -c 'a-z0-9\\n' -)
test -e "$SWITCHES/outage" && exit 1
for name in bad*; do test -e "$name" && exit 1; done
if mkdir "$SWITCHES/tried-$newest" 2>/dev/null; then
    rm "$SWITCHES/flake" 2>/dev/null && exit 1
    rm "$SWITCHES/hang" 2>/dev/null && sleep 600
fi
git rev-parse 'HEAD^{tree}' >> "$RECEIPTS"
"""
FAULTS = ("remote outage", "gate outage", "outside push", "flake", "hang")


class Soak:
    def __init__(self, root, agents, submissions, kills, seed, daemon=("-m", "coordinatord")):
        self.lab, self.agents, self.kills, self.seed = Lab(root), agents, kills, seed
        self.each, self.command = -(-submissions // agents), [sys.executable, *daemon, "serve"]
        self.acknowledged, self.failures, self.counts = [], [], Counter()
        self.done = threading.Event()

    def run(self):
        lab = self.lab
        lab.create({"gate.sh": GATE}, CONFIG.replace('gate.sh"', 'gate.sh"\ntimeout = 8'))
        lab.git("config", "core.logAllRefUpdates", "true", cwd=lab.remote)
        lab.git("config", "user.email", "outsider@example.invalid", cwd=lab.clone())
        # The daemon reaches the remote through a link, which an outage removes.
        (lab.root / "way").symlink_to(lab.remote)
        lab.git("remote", "set-url", "origin", lab.root / "way")
        lab.env["RECEIPTS"] = str(lab.remote / "receipts")
        self.serve()
        try:
            with ThreadPoolExecutor(self.agents + 1) as threads:
                havoc = threads.submit(self.wreak_havoc)
                try:
                    list(threads.map(self.work, range(self.agents)))
                finally:
                    self.done.set()
                havoc.result()
        finally:
            self.daemon.terminate()
            self.daemon.communicate()
        faults = self.failures + audit(lab.remote, self.acknowledged, lab.entries())
        logs = "".join(log.read_text() for log in lab.repo.glob(".git/coordinatord/*.log*"))
        return faults + [f"bug: {logs[logs.find('Traceback') :][:3000]}"] * ("Traceback" in logs)

    def serve(self):
        lab = self.lab
        self.daemon = subprocess.Popen(
            self.command, cwd=lab.repo, env=lab.env, stderr=subprocess.PIPE
        )
        assert b"Serving" in (said := self.daemon.stderr.readline()), said

    def note(self, kind, **facts):
        self.acknowledged.append({"kind": kind, **facts})
        self.counts[facts.get("state", kind)] += 1

    def shim(self, chance, folder, *argv):
        """Run a command until it gets an answer, as an agent that is sometimes killed would."""
        doomed = chance.random() < 0.04 and chance.uniform(0.02, 0.5)
        command = ["agents-shim", *argv, "--json"]
        for _ in range(MAX_TRIES):
            with subprocess.Popen(
                command,
                cwd=folder,
                env=self.lab.env,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as shim:
                try:
                    said, _ = shim.communicate(timeout=doomed or None)
                except subprocess.TimeoutExpired:
                    shim.kill()
                    self.counts["agents killed"] += 1
                    doomed = False
                    continue
            if shim.returncode != 3:
                return json.loads(said)
        raise AssertionError(f"no answer to {argv}")

    def work(self, agent):
        chance, path = random.Random(f"{self.seed}/{agent}"), None
        for piece in range(self.each):
            slug, bad, ticket = f"a{agent}p{piece}", chance.random() < 0.08, "SP-PENDING"
            path = path or self.shim(chance, self.lab.repo, "start", slug)["path"]
            if chance.random() < 0.3:
                ticket = self.shim(chance, path, "ticket", "SP")["ticket"]
                self.note("ticket", ticket=ticket, slug=slug)
            files = article(slug, ticket) | ({f"bad-{slug}": ""} if bad else {})
            self.lab.commit(path, files, f"Piece {slug}")
            if chance.random() < 0.3:
                seq = self.shim(chance, path, "evidence", slug, "--source", "page.txt:1")["seq"]
                self.note("evidence", seq=seq, text=slug)
            self.shim(chance, path, "submit")
            self.note("submitted", slug=slug)
            outcome = self.shim(chance, path, "wait", "--timeout", "900")
            self.note("outcome", slug=slug, guilty=bad, **outcome)
            choice = chance.random()
            if outcome.get("state") != "landed" or choice < 0.3:
                self.finish(chance, path, slug)
                path = None
            elif choice < 0.6:
                self.expect_success(self.shim(chance, path, "sync"))

    def finish(self, chance, path, slug):
        """Leave a file uncommitted, and look for it where the answer says that it is."""
        name = self.shim(chance, path, "status")["task"]
        write(path, {"draft": slug})
        for _ in range(MAX_TRIES):
            answer = self.shim(chance, self.lab.repo, "finish", name, "--force")
            # A commit may have started git's own gc there; the answer says to wait for it.
            if "in use by git" not in answer.get("error", {}).get("message", ""):
                break
            self.counts["finish put off"] += 1
            time.sleep(0.5)
        self.expect_success(answer)
        kept = self.lab.run("git", "show", f"{answer.get('saved')}:draft").stdout
        self.failures += [f"lost draft: {slug}"] * (kept != slug)

    def expect_success(self, answer):
        """Noted and not raised, so that the run goes on to its audit."""
        self.failures += [f"failed command: {answer['error']}"] if "error" in answer else []

    def wreak_havoc(self):
        """Spread the kills over the work, with one other fault after each."""
        chance, lab = random.Random(self.seed), self.lab
        for kill in range(self.kills):
            due = (kill + 0.5) / self.kills * self.each * self.agents
            eventually(lambda due=due: self.counts["submitted"] >= due or self.done.is_set(), 1000)
            time.sleep(chance.uniform(0, 0.5))
            os.kill(self.daemon.pid, signal.SIGKILL)
            self.daemon.communicate()
            self.counts["kill -9"] += 1
            self.serve()
            self.counts[fault := FAULTS[kill % len(FAULTS)]] += 1
            if fault == "outside push":
                lab.push_from_outside({f"outside-{kill}": ""})
                self.note("outside", file=f"outside-{kill}")
            elif fault == "remote outage":
                (lab.root / "way").unlink()
                time.sleep(chance.uniform(0.2, 2))
                (lab.root / "way").symlink_to(lab.remote)
            elif fault == "gate outage":
                lab.switch("outage")
                time.sleep(chance.uniform(0.2, 2))
                lab.switch("outage", False)
            else:
                lab.switch(fault)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"agents": 32, "submissions": 1000, "kills": 100, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as root:
        began, soak = time.monotonic(), Soak(root, **vars(parser.parse_args()))
        faults = soak.run()
    print(f"{time.monotonic() - began:.0f} s: {dict(soak.counts)}")
    print("\n".join(faults) or "Every promise held.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
