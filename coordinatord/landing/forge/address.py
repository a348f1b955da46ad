"""Finds the forge and the repository in a git remote's URL."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from agents_shim.text import redact
from coordinatord.git.commands import Git
from coordinatord.landing.forge.base import CALL_SECONDS, ForgeError
from coordinatord.system import processes

NEEDS_COMMANDS = "Give the commands under [target.forge]"
_SCP_FORM = re.compile(r"^((?:[^@/]+@)?[^:/]+):(?!//)/?")


class Address(NamedTuple):
    url: str
    """As git has it, perhaps with credentials."""
    host: str
    site: str
    """The URL of the forge's web pages."""
    repository: str
    """The owner and the name, with a slash between them."""


async def address_of(git: Git, remote: str) -> Address:
    url = await git.text("ls-remote", "--get-url", remote)
    parts = urlsplit(_SCP_FORM.sub(r"ssh://\1/", url))
    path = parts.path.strip("/").removesuffix(".git").split("/")
    if not parts.hostname or len(path) < 2:
        raise ForgeError(f"{redact(url)} is not a repository on GitHub or Gitea.", NEEDS_COMMANDS)
    repository = "/".join(path[-2:])
    if parts.scheme in ("http", "https"):
        site = "/".join([f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", *path[:-2]])
        return Address(url, parts.hostname, site, repository)
    host = await _behind_alias(git.folder, parts.hostname)
    return Address(url, host, f"https://{host}", repository)


async def _behind_alias(folder: Path, host: str) -> str:
    """Ask ssh which host its settings give for a name. That connects to nothing."""
    if host == "github.com":
        return host
    lines: list[str] = []
    await processes.run(
        ["ssh", "-G", "--", host], folder, timeout=CALL_SECONDS, on_line=lines.append
    )
    host = dict(line.partition(" ")[::2] for line in lines).get("hostname", host)
    return "github.com" if host == "ssh.github.com" else host
