"""What the operator reads in the morning."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest
from rich.cells import cell_len

from support.lab import Lab, article, eventually, write

HOSTILE = "<img src=x onerror=alert(1)><script>document.title=1</script> [red]x \x1b]0;t\x07"
CHINESE = "修复一个名字很长很长很长很长很长很长的登录页面"


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("morning")).create({"CHANGELOG.md": "none"}).serve()
    paths = [
        lab.task(CHINESE, article("login") | {"CHANGELOG.md": "one"}),
        lab.task("it's <b>late</b>", {"CHANGELOG.md": "two"}),
        lab.task("broken", {"bad": "x"}),
        lab.task("lawless", {"coordinator.toml": ""}),
    ]
    lab.call("evidence", paths[0], text=HOSTILE, source=HOSTILE)
    lab.burst(paths)
    for name in ("left", "right"):
        write(lab.task(name), {"page.txt": name})
    yield lab
    lab.close()


def test_status_puts_what_needs_attention_first_with_its_command(morning):
    screen = morning.run("coordinatord", "status").stdout
    order = [
        "coordinatord approve lawless",
        "coordinatord show broken",
        "left, right conflict in page.txt",
    ]
    places = [screen.index(text) for text in (*order, "Queue", "Tasks", "SP-153 is next")]
    assert places == sorted(places)
    assert """coordinatord show 'it'"'"'s <b>late</b>'""" in screen


@pytest.mark.parametrize("command", [["status"], ["report"], ["log"], ["tickets"], ["doctor"]])
def test_every_view_fits_eighty_columns_and_passes_on_no_escape(morning, command):
    shown = morning.run("coordinatord", *command, env={"COLUMNS": "80"}).stdout
    assert 40 < max(map(cell_len, shown.splitlines())) <= 80
    assert not re.search("[\x1b\x07]", shown)


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_watch_follows_events_in_a_terminal(morning, no_color):
    tmux = ["tmux", "-S", morning.root / f"t{no_color}", "-u"]

    def screen():
        return morning.run(*tmux, "capture-pane", "-pe").stdout

    watch = ["env", f"PATH={morning.env['PATH']}", f"NO_COLOR={no_color}", "coordinatord", "status"]
    morning.run(*tmux, "new-session", "-d", "-x", "80", "-y", "40", *watch, "--watch")
    try:
        assert ("\x1b[3" in eventually(lambda: "Tasks" in screen() and screen())) != bool(no_color)
        morning.call("pause")
        eventually(lambda: "coordinatord resume" in screen())
    finally:
        morning.call("resume")
        morning.run(*tmux, "kill-server")


def test_show_tells_the_story_with_the_full_gate_output(morning):
    told = morning.operator("show", "broken")
    assert told["output"] == "bad is broken\n"
    assert [told["entries"][at]["kind"] for at in (0, 1, -1)] == [
        "started",
        "submitted",
        "rejected",
    ]
    assert morning.operator("show", "nobody")["error"]["code"] == "unknown_task"


def test_the_report_says_what_landed_what_failed_where_and_what_would_help(morning):
    report = morning.operator("report", "--since", "1h 30m")
    [landed] = report["landed"]
    assert (landed["tickets"], landed["evidence"][0]["text"]) == (["SP-152"], HOSTILE)
    assert [each["stage"] for each in report["failed"]] == ["merge", "gate", "approval"]
    assert 'paths = ["CHANGELOG.md"]' in report["conflicts"][0]["advice"]
    assert report["totals"]["gate_runs"] >= 3
    assert morning.operator("report", "--since", "0s")["landed"] == []
    assert morning.operator("report", "--since", "yesterday")["exit"] == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_shows_agents_text_as_text_in_light_and_dark(morning):
    page = morning.root / "report.html"
    morning.operator("report", "--html", page)
    # The page allows no script, so a frame around it does the looking.
    write(
        morning.root,
        {
            "look.html": """<iframe src="report.html" width="900" onload="
            const page = this.contentDocument, all = (s) => [...page.querySelectorAll(s)];
            document.body.textContent = JSON.stringify({
              foreign: all('script, img, link, [src], [href], b b').length,
              quoted: all('#landed blockquote')[0].innerText.includes('onerror=alert(1)>'),
              lanes: all('.lane > span').map((each) => each.innerText),
              drawn: all('.track i').every((each) => each.getBoundingClientRect().right < 900),
              marks: all('.dot').map((each) => each.className),
              paper: getComputedStyle(page.body).backgroundColor})"></iframe>"""
        },
    )

    def look(scheme):
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += ["--disable-component-update", "--allow-file-access-from-files", "--dump-dom"]
        flags += [f"--blink-settings=preferredColorScheme={scheme}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        dom = morning.run("chromium", *flags, (morning.root / "look.html").as_uri()).stdout
        return json.loads(re.search(r"<body>(.*)</body>", dom, re.S)[1])

    light, dark = look(1), look(0)
    assert (light["foreign"], light["quoted"], light["drawn"]) == (0, True, True)
    assert {"gate slot 0", CHINESE} <= set(light["lanes"])
    assert light["marks"] == ["dot landed", "dot rejected", "dot rejected", "dot held"]
    assert (light["paper"], dark["paper"]) == ("rgb(251, 250, 248)", "rgb(20, 23, 28)")


def test_with_the_daemon_down_status_says_so_and_shows_the_last_known_state(served):
    served.call("pause")
    served.submit(served.task("waiting", {"a": "a"}))
    done = served.crash().run("coordinatord", "status")
    assert done.returncode == 3
    assert all(text in done.stdout for text in ("last known", "coordinatord start", "1 waiting"))


def test_a_running_gates_output_can_be_followed(lab):
    lab.create(
        {"gate.sh": 'echo begun; until test -e "$SWITCHES/go"; do sleep 0.02; done; echo over'}
    )
    lab.serve().submit(lab.task("t", {"a": "a"}))
    eventually(lambda: lab.queue()["running"])
    command = ["coordinatord", "show", "t", "--follow"]
    with subprocess.Popen(command, cwd=lab.repo, env=lab.env, stdout=subprocess.PIPE) as show:
        try:
            assert b"begun" in show.stdout.readline() + show.stdout.readline()
        finally:
            lab.switch("go")
        assert re.search(rb"over\nLanded", show.stdout.read())


def test_doctor_examines_the_daemons_environment_not_the_callers(lab):
    reviewer = '[agents.r]\nclient = "command"\ncommand = "critic"\n[roles]\nreviewers = ["r"]\n'
    lab.create(config='[[gate]]\nname = "lint"\nrun = "CI=1 linter src"\n' + reviewer).serve()
    lab.operator("connect", "claude")
    write(lab.repo, {".claude/settings.local.json": "{"})
    write(lab.root, {"bin/linter": "#!/bin/sh\n"})
    lab.env["PATH"] += f":{lab.root}/bin"
    lab.remote.rename(lab.root / "away")

    def failures():
        answer = lab.operator("doctor")
        assert answer["exit"] == 1
        failed = [check["name"] for check in answer["checks"] if check["result"] == "failed"]
        return [name for name in failed if name != "queue"]

    assert failures() == ["push", "gate lint", "reviewer r", "rehearsal", "Claude Code"]
    lab.operator("stop")
    assert failures() == ["daemon", "push", "reviewer r", "Claude Code"]


def test_gc_removes_old_logs_but_no_unlanded_work_however_old(served):
    served.land(served.task("rejected", {"bad": "x"}))
    saved = served.call("finish", name="rejected", force=True)["saved"]
    logs = sorted((served.repo / ".git/coordinatord/runs").iterdir())
    os.utime(logs[0], (0, time.time() - 31 * 86400))
    assert served.operator("gc")["logs"] == 1
    assert [log.exists() for log in logs[:2]] == [False, True]
    assert served.git("show", f"{saved}:bad") == "x"


def test_context_names_the_files_and_who_else_is_changing_them(lab):
    lab.create({"auth/session.py": "def refresh_token(): ...\n", "json.py": "1 / 0"}).serve()
    lab.task("rival", {"auth/session.py": "def refresh_token(): pass\n"})
    path = lab.task("asker")
    best = eventually(
        lambda: [
            f for f in lab.shim("context", "refresh token", cwd=path)["files"] if f["changed_by"]
        ]
    )[0]
    assert (best["path"], best["changed_by"]) == ("auth/session.py", ["rival"])
