"""The scratch blog that the demo's agents write articles for."""

from __future__ import annotations

import re
from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.git.commands import Git

_FILES = {
    "counter.json": '{\n  "SP": {\n    "next": 152\n  }\n}\n',
    "posts/sp-151-welcome.md": "---\nticketId: SP-151\n---\n# Welcome\n",
    "check.sh": """sleep 0.3
for post in posts/*.md; do grep -q '^# ' "$post" || { echo "$post has no title"; exit 1; }; done
""",
    "coordinator.toml": """[[gate]]
name = "check"
run = "sh check.sh"

[counter]
file = "counter.json"

[series.SP]
paths = ["posts/**"]
""",
}


class DemoBlog:
    """Owns a scratch checkout and its bare remote."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.checkout, self.remote = folder, folder / "blog", folder / "remote.git"

    async def create(self) -> None:
        for name, text in _FILES.items():
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (self.checkout / name).write_text(text)
        git = Git(self.checkout)
        await git.run("init", "--bare", "--initial-branch=main", self.remote)
        await git.run("init", "--initial-branch=main")
        await git.run("remote", "add", "origin", self.remote)
        await commit(self.checkout, "Start the blog")
        await git.run("push", "--set-upstream", "origin", "main")

    async def outcome(self) -> Json:
        """Count what reached the remote's main branch, by reading it from git."""
        git = Git(self.remote)
        posts = sorted((await git.files("main", "posts")).keys() - _FILES.keys())
        texts = await git.read(f"main:{post}" for post in posts)
        return {
            "articles": len(posts),
            "numbers": len({re.sub(r"\D", "", post) for post in posts}),
            "broken": sum(b"\n# " not in (text or b"") for text in texts),
            "merges": int(await git.text("rev-list", "--count", "--merges", "main")),
            "posts": posts,
        }


def write_article(folder: Path, ticket: str, topic: str, titled: bool) -> str:
    name = f"posts/{ticket.lower()}-{topic}.md"
    title = f"# All about {topic}\n" if titled else ""
    (folder / name).write_text(f"---\nticketId: {ticket}\n---\n{title}Written overnight.\n")
    return name


async def commit(folder: Path, message: str) -> None:
    await Git(folder).run("add", "--all")
    await Git(folder).run("commit", "--message", message)
