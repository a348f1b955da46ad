"""What agents run: one client with three faces (command line, hooks and MCP)."""

__version__ = "0.1.0"
