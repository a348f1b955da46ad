"""What both command lines share: --json, examples, and commands that load on demand."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import click

from agents_shim import __version__
from agents_shim.entry import conclude
from agents_shim.protocol import USAGE, Error, Json
from agents_shim.rendering import say

SECONDS = click.FloatRange(0, 7 * 24 * 3600)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


class JsonCommand(click.Command):
    """A command whose function returns its answer; the answer's `exit` is the exit status."""

    def __init__(self, *args: Any, render: Callable[[Json], str] = say, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._render = render
        self.params.append(
            click.Option(
                ["--json"],
                is_flag=True,
                expose_value=False,
                callback=lambda context, _, value: context.meta.update(json=value),
                help="Print one JSON object.",
            )
        )

    def invoke(self, context: click.Context) -> int:
        answer = super().invoke(context)
        return conclude(answer, json.dumps if wants_json() else self._render, click.echo)


def command(
    example: str, name: str | None = None, **settings: Any
) -> Callable[[Callable[..., Json]], JsonCommand]:
    epilog = "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.split("\n"))
    return click.command(name, cls=JsonCommand, epilog=epilog, **settings)


class Program(click.Group):
    """A command group that imports only the requested command, to keep start-up fast."""

    def __init__(self, name: str, help: str, modules: Mapping[str, str]) -> None:
        """`modules` maps each module to the names of its commands, separated by spaces."""
        super().__init__(name, help=help, context_settings={"help_option_names": ["-h", "--help"]})
        self._module_of = {
            command_name: module
            for module, names in modules.items()
            for command_name in names.split()
        }
        click.version_option(__version__, prog_name=name)(self)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self._module_of)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self._module_of:
            return None
        members = vars(import_module(self._module_of[name])).values()
        return next(
            member
            for member in members
            if isinstance(member, click.Command) and member.name == name
        )

    def run(self) -> int:
        try:
            return int(self.main(prog_name=self.name, standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return USAGE
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else self.name
            raise Error("usage", error.format_message(), f"{path} --help", USAGE) from None
        except click.Abort:
            raise KeyboardInterrupt from None
