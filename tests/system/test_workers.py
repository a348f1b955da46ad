"""What happens when background work raises."""

from support.lab import eventually

FAIL_ONCE = """
from coordinatord.landing.queue import Queue
run, faults = Queue.run, [ValueError("a slip in the code")]
async def faulty(self):
    if faults:
        raise faults.pop()
    await run(self)
Queue.run = faulty
"""


def test_a_worker_that_raises_is_restarted_and_status_says_why(lab):
    lab.create().serve_altered(FAIL_ONCE)
    eventually(lambda: "a slip in the code" in lab.run("coordinatord", "status").stdout)
    assert lab.outcome("after", {"a": "a"}) == "landed"
    # The fixture fails a test whose daemon has logged a bug, and this one was planted.
    (lab.repo / ".git/coordinatord/daemon.log").unlink()
