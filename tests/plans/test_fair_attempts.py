"""A writer's attempts are spent only on its own failures."""

import json

import pytest

from coordinatord.models.clients.base import classify_error
from coordinatord.plans.setbacks import closing_question

from support.lab import write
from support.writers import PLAIN, calls, prepare, run

ONE_ATTEMPT = "[limits]\nattempts = 1\n"


def test_every_loser_of_a_race_tries_again_for_free(lab):
    script = """
    if test $n = 1; then touch "$s/$t"; await a; await b; await c; else agents-shim sync; fi
    echo "$t" > page.txt; touch "$t.txt"; save"""
    prepare(lab, dict.fromkeys("abc", script), head=ONE_ATTEMPT)
    answer, rows = run(lab)
    assert answer["exit"] == 0 and {row["attempts"] for row in rows.values()} == {1}
    assert sum(row["lost_races"] for row in rows.values()) == len(calls(lab)) - 3 >= 2


def test_a_conflict_that_the_writer_ignores_does_use_its_attempts(lab):
    winner = 'await begun; echo won > page.txt; save; agents-shim submit --wait; touch "$s/won"'
    deaf = 'touch "$s/begun"; await won; echo "lost $n" > page.txt; save'
    prepare(lab, {"winner": winner, "deaf": deaf}, head="[limits]\nattempts = 2\n")
    row = run(lab)[1]["deaf"]
    assert (row["reason"], row["attempts"], row["lost_races"]) == ("conflict", 2, 1)


def test_tasks_that_only_add_files_run_side_by_side(lab):
    def order(**keys):
        prepare(lab, {name: ("true", text) for name, text in keys.items()})
        return run(lab, "--dry-run")[0]["order"]

    article, adds = 'ticket = "SP"\npaths = ["posts/**"]', 'only_adds = true\npaths = ["x"]'
    assert order(a=article, b=article, c=adds, d=adds) == [["a", "b", "c", "d"]]
    for first, second in (
        (article, 'paths = ["posts/**"]'),
        (article, f"{article}\nonly_adds = false"),
        ['ticket = "SP"\npaths = ["posts/**", "index.md"]'] * 2,
        ['ticket = "SP"\npaths = ["posts/**", "src/**"]'] * 2,
    ):
        assert order(a=first, b=second) == [["a"], ["b"]]
    meet = f'touch "$s/$t"; await a; await b; {PLAIN}'
    prepare(lab, dict.fromkeys("ab", (meet, article)), head="[run]\nseconds = 60\n")
    assert run(lab)[0]["exit"] == 0


def test_a_writer_that_ends_with_a_question_is_reported_with_it(lab):
    tasks = {
        "asks": "echo 'I read the code.'; echo; echo 'Which database do you mean?'",
        "later": "test $n = 1 && { touch bad; save; } || echo 'May I delete the test?'",
        "polite": f"{PLAIN}; echo 'Done. Anything else?'",
        "timid": "test $n = 1 && { touch timid; echo 'Shall I commit?'; } || save",
    }
    prepare(lab, tasks)
    answer, rows = run(lab)
    assert {name: (row["reason"], row["question"]) for name, row in rows.items()} == {
        "asks": ("question", "Which database do you mean?"),
        "later": ("question", "May I delete the test?"),
        "polite": (None, None),
        "timid": (None, None),
    }
    assert answer["exit"] == 1 and calls(lab).count("asks") == 1
    assert "Which database" in json.dumps(lab.call("status")["attention"])


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("Read it.\n\nWhich one?\n\n1. Left\n2. Right\n", "Which one?\n1. Left\n2. Right"),
        ("**Should I go on?**", "**Should I go on?**"),
        ("要用哪一個\uff1f請告訴我。", "要用哪一個\uff1f請告訴我。"),
        ("See https://example.invalid/?a=1 and `x?.y`.", None),
        ("Why? Because.\n\nI looked.\n\nIt is done.", None),
        ("", None),
    ],
)
def test_only_a_closing_question_counts(answer, question):
    assert closing_question(answer) == question


def test_an_outage_only_delays_a_writer(lab):
    write(lab.switches, {"said": "503 Service Unavailable\n"})
    tasks = {
        "status": f"test $n = 1 && exit 69; {PLAIN}",
        "words": f'test $n -le 2 && cat "$s/said" >&2 && exit 1; {PLAIN}',
    }
    prepare(lab, tasks, head=ONE_ATTEMPT)
    answer, rows = run(lab)
    assert answer["exit"] == 0 and [row["attempts"] for row in rows.values()] == [1, 1]


@pytest.mark.parametrize(
    ("message", "stop"),
    [
        ("unexpected status 502 Bad Gateway", "outage"),
        ("API Error: Unable to connect to API (ConnectionRefused)", "outage"),
        ("stream disconnected before completion", "outage"),
        ("429 Too Many Requests", "rate_limit"),
        ("401 Unauthorized: invalid key", "crash"),
        ("503 tests passed, 1 failed", "crash"),
    ],
)
def test_an_error_is_classified_by_its_message(message, stop):
    assert classify_error(message) == stop
