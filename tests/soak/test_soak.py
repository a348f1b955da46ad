"""A short soak. docs/guarantees.md says how to run the long one."""

from pathlib import Path

from soak.run import Soak


def test_every_promise_holds_through_a_short_soak(tmp_path):
    soak = Soak(tmp_path, agents=8, submissions=40, kills=5, seed=1)
    assert soak.run() == []
    assert (soak.counts["submitted"], soak.counts["kill -9"]) == (40, 5)


def test_the_audit_catches_planted_bugs(tmp_path):
    faulty = [Path(__file__).parent / "faulty_daemon.py"]
    faults = Soak(tmp_path, agents=4, submissions=16, kills=0, seed=1, daemon=faulty).run()
    assert {"untested tip", "duplicate number"} <= {fault.partition(":")[0] for fault in faults}
