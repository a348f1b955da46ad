"""The service, with stand-ins for systemctl and launchctl that really start the daemon."""

import plistlib
import sys
import threading

import pytest

from agents_shim.place import locate
from coordinatord.cli.service_managers import Launchd
from coordinatord.system.layout import Layout

from support.lab import eventually, is_alive, needs, write

SERVE = 'touch "$SWITCHES/wanted"; while test -e "$SWITCHES/wanted"; do sleep 0.02; done'
SYSTEMCTL = f"""\
#!/bin/sh
echo "$2" >> "$SWITCHES/manager"
test -e "$SWITCHES/outage" && {{ echo 'Failed to connect to bus'; exit 1; }}
case $2 in
start) {SERVE};;
disable) cd "$REPO"; coordinatord stop;;
esac
"""
# As launchd does, it refuses the first `bootstrap` after a `bootout`.
LAUNCHCTL = f"""\
#!/bin/sh
echo "$1" >> "$SWITCHES/manager"
cd "$SWITCHES"
case $1 in
bootout) rm loaded; touch busy; cd "$REPO"; coordinatord stop;;
bootstrap) rm busy && exit 5; touch loaded; test -e denied && exit; {SERVE};;
kickstart) test -e loaded || exit 113; {SERVE};;
esac
"""
ON_A_MAC = """\
from coordinatord.cli import main, service_managers as managers
managers.service_of = managers.Launchd
managers.Launchd.ANSWER_SECONDS = {seconds}
main()"""


@pytest.fixture
def lab(lab):
    write(lab.root, {"bin 100%/systemctl": SYSTEMCTL, "bin 100%/launchctl": LAUNCHCTL})
    lab.repo = lab.root / "my - repo"
    lab.env |= {"PATH": f"{lab.root}/bin 100%:{lab.env['PATH']}", "REPO": str(lab.repo)}
    ended = threading.Event()

    def manage():
        # Not in the stand-ins, since whatever they start is ended with them.
        while not ended.wait(0.02):
            if (lab.switches / "wanted").exists():
                lab.serve().switch("wanted", False)

    threading.Thread(target=manage, daemon=True).start()
    yield lab.create()
    ended.set()
    lab.operator("stop")


def on_a_mac(lab, *words, seconds=30):
    return lab.run(sys.executable, "-c", ON_A_MAC.format(seconds=seconds), *words)


@needs("systemd-analyze")
def test_the_installed_unit_is_valid_carries_the_path_and_outlives_a_killed_gate(lab):
    name = lab.operator("service", "install")["service"]
    units = lab.home / ".config/systemd/user"
    drop_in = units / f"{name}.d/repository.conf"
    assert f'Environment="PATH={lab.root}/bin 100%%:' in drop_in.read_text()
    assert "\nOOMPolicy=continue\n" in (units / "coordinatord@.service").read_text()

    def verify():
        command = ["systemd-analyze", "--user", "--recursive-errors=no", "verify", name]
        return lab.run(*command, env={"XDG_RUNTIME_DIR": str(lab.root)})

    assert (verify().returncode, verify().stderr) == (0, "")
    drop_in.write_text(drop_in.read_text() + "Restrat=no\n")
    assert "Restrat" in verify().stderr
    lab.operator("service", "uninstall")
    assert not drop_in.exists() and lab.gate_runs("manager")[-1] == "disable"


def test_start_uses_the_installed_service_and_says_so_if_it_cannot(lab):
    by_hand = lab.serve().pid
    name = lab.operator("service", "install")["service"]
    assert not is_alive(by_hand)
    lab.operator("stop")
    assert name in lab.operator("start")["lines"][0]
    assert lab.gate_runs("manager").count("start") == 2
    lab.operator("stop")
    lab.switch("outage")
    said = lab.run("coordinatord", "start").stdout
    assert "outside its service" in said and "connect to bus" in said
    assert lab.call("ping")["exit"] == 0


@needs("systemd-escape")
def test_start_uses_a_unit_that_was_enabled_by_hand(lab):
    name = f"coordinatord@{lab.run('systemd-escape', '--path', lab.repo).stdout.strip()}.service"
    write(lab.home, {f".config/systemd/user/default.target.wants/{name}": ""})
    assert name in lab.operator("start")["lines"][0]


def test_launchd_is_asked_again_while_it_unloads_and_start_goes_through_it(lab):
    for words in (["service", "install"], ["service", "install"], ["stop"], ["start"]):
        assert on_a_mac(lab, *words).returncode == 0
    assert lab.gate_runs("manager")[-5:] == [
        "bootout",
        "enable",
        "bootstrap",
        "bootstrap",
        "kickstart",
    ]
    assert lab.call("ping")["exit"] == 0


def test_a_job_that_never_answers_is_removed_and_the_daemon_is_brought_back(lab):
    lab.serve().switch("denied")
    done = on_a_mac(lab, "service", "install", seconds=0.1)
    assert done.returncode == 1 and "Documents" in done.stderr
    assert not list(lab.home.glob("Library/LaunchAgents/*")) and lab.call("ping")["exit"] == 0


def test_the_launchd_job_is_not_throttled_and_is_not_restarted_for_bad_settings(lab, monkeypatch):
    monkeypatch.setenv("PATH", "/my/tools")
    [content] = Launchd(Layout(locate(lab.repo))).files().values()
    agent = plistlib.loads(content)
    assert agent["EnvironmentVariables"] == {"PATH": "/my/tools"}
    assert (agent["ProcessType"], agent["WorkingDirectory"]) == ("Interactive", str(lab.repo))
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    lab.configure("[broken")
    done = lab.run(*agent["ProgramArguments"])
    assert done.returncode == 0 and "coordinator.toml" in done.stderr
    assert lab.run("coordinatord", "serve").returncode == 2


def test_the_machine_is_kept_awake_only_while_the_queue_has_work(lab):
    command = ("sh", "-c", 'echo $$ >> "$SWITCHES/awake"; exec sleep 300')
    lab.serve_altered(f"from coordinatord.system import awake; awake.COMMAND = {command}")
    path = lab.task("one", {"a": "a"})
    assert not lab.gate_runs("awake")
    lab.switch("hold")
    lab.submit(path)
    [pid] = map(int, eventually(lambda: lab.gate_runs("awake")))
    assert is_alive(pid)
    lab.switch("hold", False)
    eventually(lambda: not is_alive(pid))
    assert lab.wait(path)["state"] == "landed"
