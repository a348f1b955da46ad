"""The `demo` command, which compares agents working without the daemon and with it."""

from __future__ import annotations

import click

from agents_shim.console import command
from agents_shim.protocol import Json
from coordinatord.views.terminal import bold, dim

_ROWS = {
    "articles": "articles on main",
    "numbers": "distinct numbers",
    "broken": "broken articles",
    "merges": "merge commits",
    "refused_pushes": "refused pushes",
}


def _render(outcomes: Json) -> str:
    before, after = outcomes["uncoordinated"], outcomes["coordinated"]
    lines = ["", bold(f"{'In the morning':20}{'uncoordinated':>15}{'coordinated':>15}")]
    lines += [f"  {label:18}{before[key]:>15}{after[key]:>15}" for key, label in _ROWS.items()]
    lines += ["", bold("On main, read back from git")]
    pairs = zip(before["posts"], after["posts"], strict=False)
    lines += [f"  {left:28}{right}" for left, right in pairs]
    return "\n".join([*lines, "", "Next, in your own repository: coordinatord init"])


@command("coordinatord demo", render=_render)
def demo() -> Json:
    """Run nine scripted agents on a scratch repository, without the daemon and with it."""
    import anyio

    from coordinatord.demo.night import play
    from coordinatord.git.commands import forget_callers_repository
    from coordinatord.system.failures import as_error

    forget_callers_repository()
    try:
        return anyio.run(
            play,
            lambda title: click.echo(f"\n{bold(title)}", err=True),
            lambda agent, message: click.echo(f"  {dim(agent.ljust(7))} {message}", err=True),
        )
    except ExceptionGroup as failure:
        raise as_error(failure) from failure
