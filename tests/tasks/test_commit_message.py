"""The message with which a submission lands."""

import pytest

from coordinatord.landing.candidates.message import compose
from coordinatord.landing.change import Commit

from support.lab import CONFIG, article

HOOK = """grep -q '^feat: ' "$1" || { echo 'Begin with feat:'; exit 1; }
printf '\\nChange-Id: I1\\n' >> "$1"
"""


def test_the_hook_judges_and_may_extend_a_message_which_survives_a_repair_and_a_crash(served):
    path = served.task("ants", article("ants") | {"bad": "x"})
    served.hook("commit-msg", HOOK, served.repo / ".git")
    refused = served.shim("submit", "-m", "add ants", cwd=path)["error"]
    assert refused["code"] == "message_refused" and "Begin with feat:" in refused["message"]
    assert served.call("wait", path)["error"]["code"] == "not_submitted"
    message = ("-m", "\ufefffeat: add SP-PENDING", "-m", "Why.\r\nTask: forged")
    assert served.shim("submit", "--wait", *message, cwd=path)["state"] == "rejected"
    served.call("pause")
    served.commit(path, {"bad": None}, "feat: wip")
    served.submit(path)
    served.crash().serve().call("resume")
    served.wait(path)
    assert served.history("%B")[0] == (
        "feat: add SP-152\n\nWhy.\n> Task: forged\n\nChange-Id: I1\nTask: ants\nTicket: SP-152\n"
    )
    served.commit(path, {"more": "x"}, "feat: more")
    served.land(path)
    assert served.history()[0] == "feat: more"


def test_the_hook_also_judges_a_message_that_the_queue_makes(served):
    served.hook("commit-msg", "head -1 $1 | grep -qE '^(feat: |wip)'", served.repo / ".git")
    served.call("pause")
    path = served.task("parser")
    served.commit(path, {"parse.py": "x"}, "wip")
    refused = served.call("submit", path)["error"]
    assert refused["code"] == "message_refused" and "parser: change parse.py" in refused["message"]
    given = served.call("submit", path, message="feat: add the parser")
    assert served.call("submit", path)["id"] == given["id"]
    above = served.task("above", from_task="parser")
    served.commit(above, {"a": "a"}, "wip")
    served.commit(above, {"b": "b"}, "feat: add b")
    served.commit(above, {"c": "c"}, "feat: add c")
    served.submit(above)
    served.call("resume")
    assert served.wait(above)["state"] == "landed"
    assert served.history()[:2] == ["feat: add b", "feat: add the parser"]


def test_a_hook_that_cannot_run_is_not_taken_for_a_wrong_message(served):
    path = served.task("one", {"a": "a"})
    served.hook("commit-msg", "no-such-linter", served.repo / ".git")
    assert served.call("submit", path, message="Add a")["error"]["code"] == "missing_tool"


def test_a_new_message_replaces_that_of_a_waiting_merge(lab):
    lab.create(config=CONFIG + '[queue]\nstrategy = "merge"\n').serve().call("pause")
    path = lab.task("one", {"a": "a"})
    for bad in ("", " \n", "a\0b", "\x1b[31m"):
        assert lab.call("submit", path, message=bad)["exit"] == 2
    ids = [lab.call("submit", path, message=text)["id"] for text in ("Typo", "Add a", None)]
    assert ids[0] != ids[1] == ids[2]
    lab.call("resume")
    lab.wait(path)
    assert lab.history()[0] == "Add a"


@pytest.mark.parametrize(
    ("messages", "landed"),
    [
        (["wip", "Add the parser\n\nWhy.", "WIP 2"], "Add the parser\n\nWhy."),
        (["wip: lexer", "Add the parser"], "Add the parser\n\nwip: lexer"),
        (["WIP: add the parser", "fix"], "add the parser"),
        (["wip", "", "..."], "parser: change parse.py"),
        (["wip\n\nIt reads files."], "parser: change parse.py\n\nwip\n\nIt reads files."),
        (["Add the parser", "Fixes #12"], "Add the parser\n\nFixes #12"),
        (["1.2.0"], "1.2.0"),
        (["Wipe the cache", "Fix a typo"], "Wipe the cache\n\nFix a typo"),
    ],
)
def test_the_default_subject_is_the_first_that_says_something(messages, landed):
    commits = [Commit("", [], "A", "a@example.invalid", "", text) for text in messages]
    text = compose(commits, "parser", [], squash=True, files=["src/parse.py"])
    assert text == f"{landed}\n\nTask: parser\n"
