import json

from support.judges import answers, config, judge, prompts
from support.lab import write


def test_the_advisor_sees_the_whole_situation_and_is_logged_as_advice(lab):
    lab.create(config=config(judge(lab, "sage", "echo Read lock.py"), advisors=["sage"])).serve()
    path = lab.task("t", {"bad": "COMMITTED\n"}, spec="THE-SPEC")
    lab.land(path)
    write(path, {"page.txt": "EDITED\n", "new.txt": "UNTRACKED\n"})
    line = {"uuid": "BOOKKEEPING", "message": {"role": "user", "content": "THE-TRANSCRIPT"}}
    write(lab.root, {"transcript.jsonl": json.dumps(line)})
    lab.call("attach", path, transcript=str(lab.root / "transcript.jsonl"))
    before = lab.git("status", "--porcelain", cwd=path)

    answer = lab.shim("ask", "THE-QUESTION", cwd=path)
    assert (answer["exit"], answer["agent"], answer["advice"]) == (0, "sage", "Read lock.py")
    [prompt] = prompts(lab, "sage")
    for words in ("THE-QUESTION", "THE-SPEC", "+COMMITTED", "+EDITED", "+UNTRACKED"):
        assert words in prompt
    assert "bad is broken" in prompt and "THE-TRANSCRIPT" in prompt and "BOOKKEEPING" not in prompt
    assert "name the files that it should read" in prompt and "did not ask about" in prompt
    assert lab.git("status", "--porcelain", cwd=path) == before
    [entry] = lab.entries("advice")
    assert entry["data"]["output"] == "Read lock.py" and "lock.py" not in entry["text"]


def test_topics_choose_the_advisor_and_silence_degrades(lab):
    tables = judge(lab, "sql", "echo a", topics=["databases"]), judge(lab, "any", "echo b")
    lab.create().serve()
    path = lab.task("t")

    def ask(topic=None):
        return lab.call("ask", path, question="Why?", topic=topic)

    assert ask().items() >= {"advice": None, "exit": 0}.items()
    lab.configure(config(*tables, advisors=["sql", "any"]))
    assert [ask(topic)["agent"] for topic in ("Databases", None)] == ["sql", "any"]
    assert "Topics: databases" in ask("cooking")["lines"][0]
    answers(lab, "sql", "exit 1")
    assert ask("databases")["agent"] == "any"
    answers(lab, "any", "true")
    silence = ask()
    assert (silence["exit"], silence["message"]) == (0, "No advisor answered.")
    assert "any said nothing" in silence["lines"][0]


def test_what_does_not_fit_is_cut_in_the_open(lab):
    lab.create(config=config(judge(lab, "a", "echo ok", max_input=4000), advisors=["a"])).serve()
    path = lab.task("t", {"big": "line\n" * 5000}, spec="THE-SPEC")
    write(lab.root, {"transcript": "old\n" * 5000 + "LATEST"})
    lab.call("attach", path, transcript=str(lab.root / "transcript"))
    lab.call("ask", path, question="THE-QUESTION")
    [prompt] = prompts(lab, "a")
    assert len(prompt) <= 4000 and "more characters are not shown" in prompt
    assert all(words in prompt for words in ("THE-SPEC", "THE-QUESTION", "LATEST", "only the last"))
