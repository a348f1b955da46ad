"""What Claude Code must be told in order to use our hooks and MCP server."""

from __future__ import annotations

import sys

from agents_shim.protocol import Json

SERVER = "coordinatord"
# This very install, whatever is on the client's PATH. -P keeps the project's files from
# passing for modules.
MCP_COMMAND = (sys.executable, "-P", "-m", "agents_shim", "mcp")


def hook_settings() -> Json:
    """Return settings for `claude --settings`."""
    return {"hooks": {}, "permissions": {"allow": [f"mcp__{SERVER}", "Bash(agents-shim:*)"]}}


def mcp_config() -> Json:
    """Return settings for `claude --mcp-config`."""
    command, *args = MCP_COMMAND
    return {"mcpServers": {SERVER: {"command": command, "args": args, "alwaysLoad": True}}}
