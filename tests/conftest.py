import hypothesis
import pytest

from support.lab import Lab

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    """An empty lab. Whatever the test does, the daemon must not meet a bug."""
    made = Lab(tmp_path)
    yield made
    made.close()
    for log in (*made.root.glob("*/.git/coordinatord/*.log"), *made.root.glob("stderr.log")):
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def served(lab):
    """A lab with the usual repository and a running daemon."""
    return lab.create().serve()
