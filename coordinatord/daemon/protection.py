"""Asks the forge whether the target takes direct pushes. Git cannot tell without pushing."""

from __future__ import annotations

import re
from contextlib import suppress

import anyio

from coordinatord.config import Target
from coordinatord.git.commands import Git
from coordinatord.landing.forge import expecting_known_shape, find_host
from coordinatord.landing.forge.base import ForgeError, Protection

ASK_SECONDS = 30.0


async def is_on_a_server(git: Git, target: Target) -> bool:
    url = await git.config(f"remote.{target.remote}.url")
    return bool(re.match(r"(?!file:)[^/]+:", url))


async def ask_protection(git: Git, target: Target) -> Protection | None:
    """Return None if the forge is of an unknown kind, or does not say."""
    if await is_on_a_server(git, target):
        with anyio.move_on_after(ASK_SECONDS), suppress(ForgeError), expecting_known_shape():
            return await (await find_host(git, target.remote, target.branch, {})).protection()
    return None
