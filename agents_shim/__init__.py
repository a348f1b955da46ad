"""The daemon's client for agents, offered as a command line, as hooks and as MCP tools."""

__version__ = "0.2.0"
