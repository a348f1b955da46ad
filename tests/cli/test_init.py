"""First contact: init, bad input, help and the demo."""

import json
import tomllib

import pytest

from support.lab import CONFIG, GATE, TARGET, article, at_once


def settings(lab):
    return tomllib.loads((lab.repo / "coordinator.toml").read_text())


def test_init_finds_the_target_protects_the_gate_and_yields_a_working_queue(lab):
    lab.create(article("old", "SP-151"), config=None).git("remote", "rename", "origin", "upstream")
    lab.git("switch", "-qc", "experiment")
    said = lab.run("coordinatord", "init", "--gate", 'sh ./gate.sh "é\\"').stdout
    assert "pushed to upstream/main" in said
    assert settings(lab)["gate"] == [{"name": "tests", "run": 'sh ./gate.sh "é\\"'}]
    (lab.repo / "coordinator.toml").unlink()
    assert lab.operator("init", "--gate", "sh gate.sh")["protected"] == ["gate.sh"]
    assert lab.operator("init", "--no-gate")["error"]["code"] == "already_initialised"
    assert lab.serve().land(lab.task("t", article("new")))["tickets"] == ["SP-152"]
    assert b"153" in lab.read("counter.json")


@pytest.mark.parametrize(
    ("files", "gate"),
    [
        ({"package.json": '{"scripts": {"test": "vitest"}}', "yarn.lock": ""}, "yarn test"),
        ({"Makefile": "test:\n\ttrue\n"}, "make test"),
        ({"tests/test_a.py": ""}, "pytest -q"),
        ({"go.mod": ""}, "go test ./..."),
    ],
)
def test_init_proposes_the_test_command_that_it_sees(lab, files, gate):
    answer = lab.create(files, config=None, remote=False).operator("init", "--no-rehearse")
    assert (answer["gate"], answer["remote"], answer["branch"]) == (gate, "", "main")


def test_landing_with_no_gate_is_only_ever_a_choice(lab):
    lab.create({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, config=None)
    assert lab.operator("init")["error"]["code"] == "no_gate"
    assert not (lab.repo / "coordinator.toml").exists()
    lab.operator("init", "--no-gate")
    assert settings(lab)["gate"] == []


def test_init_proposes_series_for_numbered_files(lab):
    names = ["docs/adr/0001-a.md", "docs/adr/0002-b.md", "db/V1__a.sql", "db/V2__b.sql"]
    names += ["blog/en-sp-9-a.mdx", "notes/2024-01-01-a.md", "notes/utf-8.md", "img/icon-16.png"]
    lab.create(dict.fromkeys(names, ""), config=None).operator("init", "--no-gate")
    assert settings(lab)["series"] == {
        "SP": {"paths": ["blog/**"]},
        "ADR": {"paths": ["docs/adr/**"], "format": "{n:04}"},
        "V": {"paths": ["db/**"], "format": "V{n}__"},
    }


def test_no_repository_and_no_commits_are_explained(lab):
    (lab.root / ".git").mkdir()
    assert lab.operator("init", cwd=lab.root)["error"]["code"] == "no_repository"
    assert lab.shim("ticket", "SP", cwd=lab.root)["exit"] == 2
    lab.git("init", "-q", "repo", cwd=lab.root)
    assert lab.operator("init", "--no-gate")["error"]["code"] == "no_commits"
    assert lab.operator("start")["error"]["next"] == "coordinatord init"
    lab.configure('gate = []\n[target]\nremote = ""\n')
    assert lab.operator("start")["error"]["code"] == "no_target"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[target\n", "line 1"),
        (TARGET, "no [[gate]]"),
        (CONFIG + "colour = 1\n", "unknown key `colour`"),
        (CONFIG + "[queue]\nslots = 0\n", "queue.slots"),
        (CONFIG + '[agents.a]\nclient = "codex"\n[agents.b]\n', 'at `agents.b`; add client = "cl'),
        (GATE + GATE, "same name"),
        (GATE.replace("sh gate.sh", " "), "gate[0].run"),
        (CONFIG.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_config_gets_one_sentence_and_changes_nothing(lab, text, cause):
    done = lab.create(config=text).run("coordinatord", "start")
    error, step = done.stderr.splitlines()
    assert (done.returncode, cause in error, step.startswith("Next: ")) == (2, True, True)
    assert not (lab.repo / ".git/coordinatord").exists()


def test_a_config_saved_on_windows_reads_the_same(lab):
    lab.create(config="\ufeff" + CONFIG.replace("\n", "\r\n")).serve()
    assert lab.land(lab.task("t", article("a")))["tickets"] == ["SP-152"]


@pytest.mark.parametrize("program", ["coordinatord", "agents-shim"])
def test_every_command_has_an_example_and_completes(lab, program):
    listing = lab.run(program, "--help", cwd=lab.root).stdout.partition("Commands:\n")[2]
    names = [line.split()[0] for line in listing.splitlines()]
    helps = at_once(lambda name: lab.run(program, name, "--help", cwd=lab.root).stdout, names)
    for name, text in zip(names, helps, strict=True):
        assert f"{program} {name}" in text.partition("Example:")[2]
    asking = {f"_{program.upper().replace('-', '_')}_COMPLETE": "bash_complete"}
    asking |= {"COMP_WORDS": f"{program} stat", "COMP_CWORD": "1"}
    assert lab.run(program, cwd=lab.root, env=asking).stdout == "plain,status\n"
    usage = lab.run(program, "start", "--nonsense", "--json", cwd=lab.root)
    assert (usage.returncode, json.loads(usage.stdout)["error"]["code"]) == (2, "usage")


def test_the_demo_shows_both_nights_and_leaves_nothing_behind(lab):
    (lab.root / "tmp").mkdir()
    lab.env["TMPDIR"] = str(lab.root / "tmp")
    before = set(lab.root.rglob("*"))
    answer = lab.operator("demo", cwd=lab.root)
    facts = ("articles", "numbers", "broken")
    assert [answer["uncoordinated"][fact] for fact in facts] == [9, 1, 1]
    assert [answer["coordinated"][fact] for fact in (*facts, "merges")] == [9, 9, 0, 0]
    assert set(lab.root.rglob("*")) == before
