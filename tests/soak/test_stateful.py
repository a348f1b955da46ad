"""A quick run of the stateful test. docs/guarantees.md says how to run a long one."""

import re
import sysconfig
from pathlib import Path

import pytest

from soak.stateful.script import play
from soak.stateful.seeds import generate
from soak.stateful.shrink import shrink
from support.lab import write

PROGRAMS = sysconfig.get_path("scripts")
# Each of these makes a script wait for a timeout or a back-off.
SLOW = ("hanging", "stall", "slow", "outage", "lock_remote", "unplug", "ci=on")


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_every_promise_holds_for_a_seed(seed):
    assert play(generate(seed, length=30, without=SLOW), PROGRAMS) == []


def test_the_judge_catches_a_shim_that_destroys_work(tmp_path):
    careless = f"""#!/bin/sh
        test "$1" != submit || {{ rm -r data; git reset -q --hard HEAD~; }}
        exec {PROGRAMS}/agents-shim "$@"
    """
    write(tmp_path, {"agents-shim": careless})
    (tmp_path / "coordinatord").symlink_to(Path(PROGRAMS, "coordinatord"))
    script = ["commit a add", "commit a news", "leave a ignored", "land a"]
    assert [fault.kind for fault in play(script, tmp_path)] == ["work destroyed"]


def test_a_script_shrinks_to_the_steps_that_matter():
    script = [f"step {number}" for number in range(40)]
    culprits = ["step 3", "step 17", "step 18"]
    assert shrink(script, lambda steps: set(culprits) <= set(steps)) == culprits


def test_it_imports_nothing_of_the_product():
    for path in Path(__file__).with_name("stateful").rglob("*.py"):
        imported = re.findall(r"(?m)^\s*(?:from|import) (\w+)", path.read_text())
        assert not {"coordinatord", "agents_shim", "support"} & set(imported), path
