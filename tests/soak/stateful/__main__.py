"""Runs the stateful test: `cd tests && python -m soak.stateful --help`."""

import itertools
import math
import signal
import sysconfig
import time
from pathlib import Path

import click

from soak.stateful.script import play
from soak.stateful.seeds import LENGTH, generate
from soak.stateful.shrink import shrink


@click.command()
@click.option("--seeds", default="1-", help="Such as 7, 1-20 or 3,9. `500-` has no end.")
@click.option("--minutes", default=math.inf, help="Start no seed after this long.")
@click.option("--replay", type=click.File(), help="Run this script, and show every answer.")
@click.option("--steps", default=LENGTH, help="The length of each seed's script.")
@click.option("--without", default="", help="Leave out steps with these words, such as bump,ci=on.")
@click.option("--shrink/--no-shrink", "shrinks", default=True, help="Shorten a failing script.")
@click.option("--keep", type=Path, help="With --replay: run in this new folder, and keep it.")
@click.option(
    "--programs",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    default=sysconfig.get_path("scripts"),
    help="The folder that holds the coordinatord and agents-shim to test.",
)
def main(seeds, minutes, replay, steps, without, shrinks, keep, programs):
    """Play random scripts against a real daemon. Print each failing one, and exit 1 if any."""
    # Ending like an interrupt stops the daemon of the script that is being played.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if replay:
        lines = (line.partition("#")[0].strip() for line in replay)
        faults = play([line for line in lines if line], programs, click.echo, keep)
        click.echo("\n".join(map(str, faults)) or "Every promise held.")
        raise SystemExit(bool(faults))
    began, played, failed = time.monotonic(), 0, 0
    for seed in _parse_seeds(seeds):
        if time.monotonic() - began > minutes * 60:
            break
        script = generate(seed, steps, without.split(","))
        played += 1
        if faults := play(script, programs):
            failed += 1
            _report(seed, script, faults, programs, shrinks)
        else:
            click.echo(f"# Seed {seed} passed.")
    click.echo(f"# {failed} of {played} seeds failed, in {time.monotonic() - began:.0f} s.")
    raise SystemExit(bool(failed))


def _parse_seeds(text):
    for part in text.split(","):
        first, dash, last = part.partition("-")
        has_no_end = dash and not last
        yield from (
            itertools.count(int(first)) if has_no_end else range(int(first), int(last or first) + 1)
        )


def _report(seed, script, faults, programs, shrinks):
    """Print the faults as comments and then the script, so that the output can be replayed."""
    for fault in {fault.kind: fault for fault in reversed(faults)}.values():
        click.echo(f"# Seed {seed}: {' '.join(str(fault).split())[:500]}")
    if shrinks:
        kind = faults[0].kind
        script = shrink(script, lambda steps: any(f.kind == kind for f in play(steps, programs)))
    click.echo("\n".join(script) + "\n")


main()
