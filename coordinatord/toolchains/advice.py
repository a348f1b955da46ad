"""Recognises common causes in the output of a failed set-up or gate, and says what to change."""

from __future__ import annotations

import re

_MISSING = {
    r"([\w.+-]+): (command )?not found|Failed to spawn: `(.+)`|Command not found: (\S+)"
    r"|make: (\S+): No such file": "Install {} on this machine, or have `setup` install it.",
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^']+)'": (
        "{} is not installed. Declare it in the project, or have `setup` install it."
    ),
}
_OTHER = {
    r"uv\.lock` needs to be updated": "uv.lock is stale. Run `uv lock`, and push the result.",
    r"pyproject\.toml changed significantly": (
        "poetry.lock is stale. Run `poetry lock`, and push the result."
    ),
    r"can only install packages when your package\.json": (
        "package-lock.json is stale. Run `npm install`, and push the result."
    ),
    r"ERR_PNPM_(?:OUTDATED_LOCKFILE|LOCKFILE_CONFIG_MISMATCH)": (
        "pnpm-lock.yaml is stale. Run `pnpm install`, and push the result."
    ),
    r"missing go\.sum entry|updates to go\.mod needed": "Run `go mod tidy`, and push the result.",
    r"--locked was passed": "Cargo.lock is stale. Run `cargo check`, and push the result.",
    r"Conflicting migrations|multiple heads": "Merge the migrations, and push the result.",
    r"requires a different Python|Unsupported engine|No interpreter found|requires go >=": (
        "Put the version that the project asks for first on PATH."
    ),
    r"is not in this registry|ERR_PNPM_FETCH_40|No matching distribution found": (
        "The registry lacks a package that the project asks for. Check which registry is in use."
    ),
    r"C compiler .* not found": "Install a C compiler, or name yours in the variable CC.",
    r"Connection refused|ECONNREFUSED": "Start the service that it connects to.",
    r"Could not resolve host|ENOTFOUND|EAI_AGAIN|Temporary failure in name resolution": (
        "It needs the network. Check the connection and the proxy settings."
    ),
}


def lacks_dependency(output: str) -> bool:
    return any(re.search(pattern, output) for pattern in _MISSING)


def for_output(output: str) -> str | None:
    for pattern, advice in (_OTHER | _MISSING).items():
        if found := re.search(pattern, output):
            return advice.format(*filter(None, found.groups()))
    return None


def ran_no_tests(output: str) -> bool:
    """Some runners pass when they find nothing to run."""
    return bool(re.search(r"(?m)^\s*(Ran 0 tests|0 passing|No tests? (files )?found)", output))
