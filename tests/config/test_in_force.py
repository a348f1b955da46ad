"""Settings change only when the operator edits them, or when a change to them lands."""

import pytest

from support.lab import settings

LAX, STRICT = settings("true"), settings("test ! -e bad")


def is_strict(lab):
    """Ask with a check, which lands nothing."""
    return lab.call("check", lab.task("probe"))["state"] == "failed"


@pytest.fixture
def strict(lab):
    """Strict settings on main, lax ones on the branch `lax`, and none on the branch `none`."""
    lab.create(config=LAX).git("branch", "lax")
    lab.commit(lab.repo, {"coordinator.toml": None})
    lab.git("branch", "none")
    lab.commit(lab.repo, {"coordinator.toml": STRICT})
    lab.git("push", "-q")
    lab.serve().task("probe", {"bad": "x"})
    return lab


@pytest.mark.parametrize(
    "command", ["switch lax", "switch none", "checkout lax -- coordinator.toml", "reset --hard lax"]
)
def test_what_git_does_to_the_file_changes_nothing_even_after_a_restart(strict, command):
    strict.git(*command.split())
    assert is_strict(strict)
    assert is_strict(strict.crash().serve())
    assert "coordinator.toml" in str(strict.call("status")["attention"])


def test_an_edit_counts_and_so_does_taking_it_back(strict):
    strict.configure(LAX)
    assert not is_strict(strict)
    strict.git("restore", "coordinator.toml")
    assert is_strict(strict)


def test_an_edit_that_was_committed_while_the_daemon_was_down_counts(strict):
    strict.crash().commit(strict.repo, {"coordinator.toml": LAX})
    strict.commit(strict.repo, {"other": "x"})
    assert not is_strict(strict.serve())


def test_an_approved_change_counts_once_it_lands_whatever_is_checked_out(strict):
    path = strict.task("relax", {"coordinator.toml": LAX})
    strict.git("checkout", "-q", "--detach", strict.land(path)["commit"])
    assert is_strict(strict)
    strict.git("switch", "-q", "none")
    strict.call("approve", name="relax")
    assert strict.wait(path)["state"] == "landed"
    assert not is_strict(strict)


def test_a_landed_change_keeps_the_operators_own_edit(strict):
    strict.configure(STRICT + "first_port = 30000\n")
    strict.push_from_outside({"coordinator.toml": LAX})
    assert not is_strict(strict)
    assert int(strict.call("start", name="probe")["env"]["COORDINATORD_PORT"]) > 30000
