"""Limits what `init`'s rehearsal can reach, since the operator has not yet seen its commands."""

from __future__ import annotations

import os
import re

from agents_shim.text import secret_variables
from coordinatord.git.commands import Git
from coordinatord.toolchains.base import Project
from coordinatord.toolchains.registries import configures_registry

# A test suite often empties the database that such a variable names.
_NAMES_A_SERVICE = re.compile(
    r"(^|_)(UR[LI]|DSN|DB|DATABASE|REDIS|MYSQL|POSTGRES|MONGO(DB)?)(_|$)|^PG[A-Z]+$"
)
_NOWHERE = "/dev/null/a-rehearsal-does-not-push/"


def variables_to_hide(project: Project) -> list[str]:
    """Return the variables that hold a secret or a service's address, unless installs need them."""
    names = {*secret_variables(os.environ), *filter(_NAMES_A_SERVICE.search, os.environ)}
    return sorted(name for name in names if not configures_registry(name, project))


async def variables_against_pushes(git: Git) -> dict[str, str]:
    """Return the variables that make a push to any of the repository's remotes fail."""
    listing = await git.run(
        "config", "-z", "--get-regexp", r"^remote\..*\.(push)?url$", check=False
    )
    variables, count = {}, int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for entry in listing.fields:
        key, _, url = entry.partition("\n")
        # Git does not apply pushInsteadOf to a pushurl.
        rule = "insteadOf" if key.endswith(".pushurl") else "pushInsteadOf"
        variables[f"GIT_CONFIG_KEY_{count}"] = f"url.{_NOWHERE}.{rule}"
        variables[f"GIT_CONFIG_VALUE_{count}"] = url
        count += 1
    return variables | {"GIT_CONFIG_COUNT": str(count)}
