"""The changes that an agent makes to its files: good ones, bad ones and careless ones."""

from dataclasses import dataclass

from soak.stateful import project
from soak.stateful.record import Task, marks_in
from soak.stateful.world import World, write


@dataclass
class Edit:
    """Each public method is one kind of edit."""

    world: World
    task: Task
    pick: int
    mark: str

    def _write(self, name, text):
        write(self.task.path, {name: text})

    def _append(self, name, line):
        with (self.task.path / name).open("a") as file:
            file.write(f"{line}\n")

    def _create(self, first_line="-", folder="src"):
        self._write(f"{folder}/f{self.mark[1:]}.txt", f"{first_line}\n{self.mark}\n")

    def _choose(self, *folders):
        """Pick a file, the newest first. `main.txt` is only edited, so `src` is never empty."""
        files = [path for folder in folders for path in self.task.path.glob(f"{folder}/*")]
        files = [path for path in files if path.name != "main.txt" and not path.is_symlink()]
        files.sort(key=lambda path: (not path.stem[-1].isdigit(), -len(path.name), path.name))
        return files[self.pick % len(files)] if files else None

    # Ordinary work

    def add(self):
        self._create(folder=("src", "docs")[self.pick % 2])

    def news(self):
        self._append("NEWS", self.mark)

    def rewrite(self):
        path = self.pick and self._choose("src", "docs", "posts")
        path = path or self.task.path / "src/main.txt"
        if old := sorted(marks_in(text := path.read_text())):
            path.write_text(text.replace(f"{old[self.pick % len(old)]}\n", f"{self.mark}\n"))

    def extend(self):
        if path := self._choose("src", "docs", "posts"):
            self._append(path, self.mark)

    def delete(self):
        if path := self._choose("src", "docs", "posts"):
            path.unlink()

    def rename(self):
        if path := self._choose("src", "docs"):
            folder = self.task.path / ("src", "docs")[self.pick % 2]
            folder.mkdir(exist_ok=True)
            path.rename(folder / f"r{self.mark[1:]}.txt")

    def article(self, ticket="SP-PENDING"):
        name = f"posts/{ticket.lower()}-story{self.mark[1:]}.md"
        self._write(name, f"---\nid: {ticket}\n---\n{self.mark}\n")

    def reserved(self):
        if self.world.settings["series"] == "on":
            ticket = self.world.shim(self.task, "ticket", "SP")["ticket"]
            self.world.record.tickets.append((ticket, f"story{self.mark[1:]}"))
            self.task.tickets.add(ticket)
            self.article(ticket)

    def fix(self):
        for path in (*self.task.path.glob("src/*"), *self.task.path.glob("docs/*")):
            if not path.is_symlink() and path.read_text().startswith(_ALWAYS_BAD):
                path.write_text("-\n" + path.read_text().partition("\n")[2])

    # Work that fails a gate, alone or together with other work

    def broken(self):
        self._create("BROKEN")

    def typo(self):
        self._create("TYPO", "docs")

    def unsafe(self):
        self._create("UNSAFE")

    def hanging(self):
        self._create("HANGS")

    def dependent(self):
        self._create(("needs library.txt", "imports extra", "reads email")[self.pick % 3])

    def dependency(self):
        if self.pick % 3 == 0:
            (self.task.path / "src/library.txt").unlink(missing_ok=True)
        elif self.pick % 3 == 1:
            self._append("requirements", "extra" if self.pick == 1 else "missing")
        else:
            self._write("schema", "address\n")

    # Changes to how git and the queue treat files

    def attributes(self):
        rules = ("*.txt merge=union", "*.txt -merge", "*.txt text eol=crlf", "src export-ignore")
        self._write(".gitattributes", f"{rules[self.pick % len(rules)]}\n")

    def ignore(self):
        more = ("*.log\n", "src/f*\n", "docs/\n")
        self._write(".gitignore", ("", project.IGNORED)[self.pick % 2] + more[self.pick % 3])

    def policy(self):
        self._append("policy", self.mark)

    def weaken(self):
        self._write(*(("coordinator.toml", "gate = []\n"), ("test.sh", "true\n"))[self.pick % 2])

    def generated(self):
        self._write(
            *(("index", "mine\n"), ("counter.json", '{"SP": {"next": 3}}\n'))[self.pick % 2]
        )

    def link(self):
        (self.task.path / f"link{self.mark[1:]}").symlink_to(self.world.repo / "deps")

    def clash(self):
        self._write(("Notes", "notes")[self.pick % 2], f"{self.mark}\n")


_ALWAYS_BAD = ("BROKEN", "TYPO", "UNSAFE", "HANGS")
_COMMON = ("add", "add", "news", "rewrite", "extend", "delete", "rename", "article", "article")
KINDS = (
    *_COMMON * 3,
    "broken",
    "broken",
    "dependent",
    "dependency",
    *(name for name in vars(Edit) if name[0] != "_"),
)
