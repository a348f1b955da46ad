"""Submits a project's real commits one by one, and lists those that are held or refused.

    python tests/bench/admission.py CLONE GATE [COUNT]

GATE is the project's own test command. It is read, to protect what defines it, and never run.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.lab import Lab, settings


def replay(lab, clone, gate, count):
    """Yield each commit with the answer to its submission."""
    lab.git("clone", "-q", "--bare", clone, lab.remote, cwd=lab.root)
    listing = lab.git("rev-list", "--first-parent", f"-{count + 1}", "HEAD", cwd=lab.remote)
    first, *commits = reversed(listing.split())
    lab.git("update-ref", "refs/heads/main", first, cwd=lab.remote)
    lab.git("clone", "-qb", "main", lab.remote, lab.repo, cwd=lab.root)
    lab.configure(settings(f"exit 0; {gate}", pool=1))
    lab.serve()
    for commit in commits:
        path = lab.task(commit[:10])
        lab.git("read-tree", "-u", "--reset", commit, cwd=path)
        message = lab.git("log", "-1", "--format=%B", commit)
        lab.git("commit", "-q", "--allow-empty", "-m", message, cwd=path)
        answer = lab.call("submit", path)
        answer = answer.get("error") or lab.wait(path)
        yield commit, answer
        if answer.get("state") != "landed":
            # The next commit is judged on top of this one, as it was in the project.
            lab.call("cancel", name=commit[:10])
            lab.git("fetch", "-q", path, "+HEAD:main", cwd=lab.remote)
        lab.call("finish", name=commit[:10], force=True)


def main(clone, gate, count="100"):
    with tempfile.TemporaryDirectory() as folder:
        lab, stopped, total = Lab(folder), 0, 0
        try:
            for commit, answer in replay(lab, Path(clone).resolve(), gate, int(count)):
                total += 1
                if answer.get("state") != "landed" and answer.get("code") != "nothing_to_land":
                    stopped += 1
                    print(commit[:10], answer.get("state", "refused"), answer["message"])
        finally:
            lab.close()
    print(f"{stopped} of {total} commits were held or refused.")


if __name__ == "__main__":
    main(*sys.argv[1:])
