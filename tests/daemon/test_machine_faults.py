"""A disk that fills up, and a clock that jumps."""

import subprocess
from contextlib import suppress

import pytest

from support.lab import CONFIG, Lab, article, eventually

SKEWED_CLOCK = """
import os, pathlib, time
real, skew = time.time, pathlib.Path(os.environ["SWITCHES"], "skew")
time.time = lambda: real() + int(skew.read_text() or 0)
"""


@pytest.fixture
def small_disk(tmp_path):
    mounting = ["mount", "-t", "tmpfs", "-o", "size=12m", "scratch", tmp_path]
    if subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    lab = Lab(tmp_path)
    yield lab
    lab.close()
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("restart", [False, True])
def test_a_full_disk_refuses_clearly_loses_nothing_and_blames_nobody(small_disk, restart):
    lab = small_disk.create(config=CONFIG + "[worktree]\npool = 0\n").serve()
    lab.switch("hold")
    path = lab.submit(lab.task("queued", article("queued")))
    eventually(lab.gate_runs)
    told = [lab.call("ticket", series="SP")["ticket"]]
    with suppress(OSError), (lab.root / "ballast").open("wb") as ballast:
        ballast.write(bytes(20 << 20))
    while "ticket" in (answer := lab.call("ticket", series="SP")):
        told.append(answer["ticket"])
    assert "disk space" in answer["error"]["next"]
    assert lab.call("start", name="no-room")["error"]["code"] != "internal_error"
    lab.switch("hold", False)
    eventually(lambda: lab.queue()["state"] == "blocked")
    if restart:
        lab.crash()
    (lab.root / "ballast").unlink()
    if restart:
        lab.serve()
    assert lab.wait(path)["tickets"] == ["SP-152"]
    assert [entry["data"]["ticket"] for entry in lab.entries("ticket")] == told
    assert lab.call("ticket", series="SP")["ticket"] not in told
    assert lab.operator("log", "--verify")["verified"]
    assert lab.land(lab.task("no-room", {"a": "a"}))["state"] == "landed"


def test_a_jumping_clock_times_nothing_out_and_reorders_nothing(lab):
    skew = lab.create().switches / "skew"
    skew.write_text("0")
    lab.serve_altered(SKEWED_CLOCK)
    for n, days in enumerate([400, -400]):
        lab.switch("hold")
        path = lab.submit(lab.task(f"t{n}", article(f"a{n}")))
        eventually(lambda n=n: len(lab.gate_runs()) > n)
        skew.write_text(str(days * 86400))
        assert lab.run("coordinatord", "status").returncode == 0
        lab.switch("hold", False)
        outcome = lab.wait(path)
        assert (outcome["tickets"], outcome["flakes"]) == ([f"SP-{152 + n}"], 0)
    assert lab.operator("log", "--verify")["verified"]
    assert lab.operator("report", "--html", lab.root / "report.html")["exit"] == 0
