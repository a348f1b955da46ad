"""The judge's own clone of the remote, in which it merges and runs gates with plain git."""

from functools import cache

from soak.stateful import project


class Clone:
    def __init__(self, world):
        self._world, self._path = world, world.root / "judge"
        world.sh(f"git clone -q --no-checkout {world.remote} {self._path}", world.root)
        for pack in world.root.glob("kept-*"):
            pack.rename(self._path / ".git/objects/pack" / pack.name)
        # A revert is made by the daemon, so its commit is only in the operator's repository.
        (self._path / ".git/objects/info/alternates").write_text(f"{world.repo}/.git/objects\n")
        self.git = cache(lambda *argv: world.git(*argv, cwd=self._path))
        self.marks = cache(lambda commit: world.marks_at(commit, self._path))

    def _works(self, script):
        without_faults = {"FAULTS": "", "HANG_SECONDS": "0"}
        shell = ("bash", "-eo", "pipefail", "-c", script)
        return self._world.run(*shell, cwd=self._path, env=without_faults).returncode == 0

    def files(self, commit):
        return self.git("ls-tree", "-r", "--name-only", commit).split()

    def changed(self, old, new, *paths):
        return self.git("diff", "--no-renames", "--name-only", old, new, "--", *paths).split()

    def history(self, commit):
        return self.git("rev-list", commit).split()

    def contains(self, commit, ancestor):
        return ancestor in self.history(commit)

    def check_out(self, commit):
        """Leave nothing of an earlier checkout, as in a fresh clone."""
        script = f"rm -rf ./* .git?* .git/index .git/MERGE_*; git checkout -qf --detach {commit}"
        assert self._works(f"{script}; git clean -qffdx"), f"{commit} cannot be checked out"

    def failing_gates(self, commit):
        self.check_out(commit)
        gates = {"tests": "sh setup.sh; sh test.sh", "lint": project.LINT, "ci": project.CI}
        return {name for name, command in gates.items() if not self._works(command)}

    def is_regenerated(self, commit):
        self.check_out(commit)
        return self._works(f"{project.GENERATOR}; git diff --quiet index")

    def merge(self, tip, commit, already_landed=()):
        """Return the merge, with `commit`'s side of any conflict, and the files that conflict."""
        self.check_out(tip)
        for each in already_landed:
            self._works(f"git merge -q -s ours {each}")
        self._works(f"git merge -q --no-ff {commit}")
        listing = self._world.git("diff", "--name-only", "--diff-filter=U", cwd=self._path)
        self._works(
            f"for name in {' '.join(listing.split())}; do git checkout --theirs $name || :; done;"
            "git add -u; git commit -qm Merge"
        )
        return self._world.git("rev-parse", "HEAD", cwd=self._path), set(listing.split())
