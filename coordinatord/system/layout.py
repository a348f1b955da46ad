"""Where everything of one repository is kept."""

from __future__ import annotations

import os
import re
from pathlib import Path

from agents_shim.place import OWN_PREFIX, Place

CONFIG_NAME = "coordinator.toml"
DATABASE_NAME = "state.db"
REFS = "refs/coordinatord"


def submission_ref(commit: str) -> str:
    return f"{REFS}/submitted/{commit}"


def registered_folder(private: Path) -> Path | None:
    """Return where git believes the worktree of this private git folder to be."""
    if not (pointer := private / "gitdir").exists():
        return None
    return (private / os.fsdecode(pointer.read_bytes()).rstrip("\n")).resolve().parent


class Layout:
    def __init__(self, place: Place) -> None:
        self.state = Path(place.state)
        self.common = self.state.parent
        self.socket = Path(place.socket)
        self.database = self.state / DATABASE_NAME
        self.lock = self.state / "daemon.lock"
        self.log = self.state / "daemon.log"
        self.crash_log = self.state / "stderr.log"
        self.run_logs = self.state / "runs"
        self.clean_room = self.state / "repository.git"
        # Outside the state folder, so that it outlives a loss of the state.
        self.ticket_journal = self.common / "coordinatord-tickets"
        # Names the operator's checkout; written once the database exists.
        self.home_note = self.state / "checkout"
        self.checkout = self._find_checkout(place)
        self.private = Path(Place(str(self.checkout)).private)
        self.config = self.checkout / CONFIG_NAME
        # The settings in force, which stay so when git changes or deletes the file above.
        self.config_copy = self.state / "last-good.toml"

    def _find_checkout(self, place: Place) -> Path:
        """Find the operator's checkout: never a task's worktree, whose config is untrusted."""
        here = [] if Path(place.private).name.startswith(OWN_PREFIX) else [Path(place.worktree)]
        noted = [Path(os.fsdecode(self.home_note.read_bytes()))] if self.home_note.exists() else []
        main = [self.common.parent] if self.common.name == ".git" else []
        # A copied repository carries a note that names the original.
        noted = [p for p in noted if (p / ".git").exists() and Place(str(p)).state == place.state]
        # A branch that lacks the file does not make another checkout the operator's.
        configured = noted + [path for path in main + here if (path / CONFIG_NAME).exists()]
        return (configured + here + main + [self.common])[0]

    def prepare(self) -> None:
        # Without parents: a repository that has moved away must not reappear as an empty folder.
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.state.chmod(0o700)
        self.run_logs.mkdir(exist_ok=True)

    def run_log(self, run: int) -> Path:
        return self.run_logs / f"{run}.log"

    @property
    def _label(self) -> str:
        # systemd reads a unit's name as a path, with a dash for each slash.
        return re.sub(r"\W+", "-", self.checkout.name, flags=re.ASCII)[:40].strip("-") or "repo"

    @property
    def name(self) -> str:
        """A short name that differs between clones, for services."""
        import hashlib

        return f"{self._label}-{hashlib.sha256(bytes(self.common)).hexdigest()[:8]}"

    def choose_worktrees(self) -> Path:
        """Return the folder that already holds our worktrees, or one that no other clone has."""
        for private in self.common.glob(f"worktrees/{OWN_PREFIX}*"):
            folder = registered_folder(private)
            if (
                folder
                and folder.name == private.name
                and Place(str(folder)).state == str(self.state)
            ):
                return folder.parent
        data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
        return Path(data).resolve() / "coordinatord" / f"{self._label}-{os.urandom(4).hex()}"
