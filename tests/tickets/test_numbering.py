"""Tickets, placeholders, duplicates, the counter and generated files, through a real daemon."""

import json
import random
import time

import pytest

from support.lab import CONFIG, COUNTER, GATE, TARGET, article, at_once, eventually, write

PICTURE = b"\x89PNG\0SP-PENDING"
INDEX = '[[generated]]\npaths = ["index.txt"]\nrun = "sh index.sh"\n'


def tickets(outcomes):
    return [outcome["tickets"] for outcome in outcomes]


def reserve(lab, path=None):
    return lab.call("ticket", path, series="SP")["ticket"]


def test_nine_agents_land_nine_reserved_numbers(served):
    def agent(n):
        task = served.call("start", name=f"writer-{n}", series="SP")
        served.commit(task["path"], article(f"topic{n}", task["ticket"]))
        return served.land(task["path"])["tickets"]

    assert sorted(at_once(agent, range(9))) == [[f"SP-{n}"] for n in range(152, 161)]
    assert served.read("counter.json").decode() == COUNTER.replace("152", "161")


@pytest.mark.parametrize(
    ("files", "first"),
    [
        (article("old", "SP-200"), "SP-201"),
        ({"posts/untitled.md": "---\nticketId: 'SP-300'\n---\n"}, "SP-301"),
        (
            {"posts/sp-7-a.md": "Title\n\nSee SP-999.\nticketId: SP-998", "docs/sp-900-x.md": ""},
            "SP-152",
        ),
    ],
    ids=["in a name", "in front matter", "only cited or elsewhere"],
)
def test_numbers_start_above_the_counter_and_the_ids_on_the_target(lab, files, first):
    assert reserve(lab.create(files).serve()) == first


def test_a_counter_that_moved_backwards_causes_no_reuse(served):
    served.landed("first", article("first"))
    served.push_from_outside({"counter.json": COUNTER, "posts/sp-152-first.md": None})
    served.crash().serve()
    assert served.land(served.task("second", article("second")))["tickets"] == ["SP-153"]


def test_articles_are_numbered_in_path_order_and_twins_share_a_number(served):
    files = {
        "posts/sp-pending-ants.md": "ticketId: SP-PENDING\r\nSee sp-pending-bees.md\r\n\xff",
        "posts/sp-pending-bees.md": "![](sp-pending-bees/hive.png) SP-PENDINGS",
        "posts/en-sp-pending-bees.md": "SP-PENDING",
        "posts/sp-pending-bees/hive.png": PICTURE,
        "posts/a/sp-pending-bees-cover.png": PICTURE,
        "posts/zebra.md": '---\nticketId: "SP-PENDING"\n---\n',
        "GUIDE.md": "Write SP-PENDING.",
    }
    path = served.task(
        "many", {k: v if v == PICTURE else v.encode("latin-1") for k, v in files.items()}
    )
    assert served.land(path)["tickets"] == ["SP-152", "SP-153", "SP-154"]
    assert {name: served.read(name) for name in [*served.files("posts"), "GUIDE.md"]} == {
        "posts/sp-152-ants.md": b"ticketId: SP-152\r\nSee sp-153-bees.md\r\n\xff",
        "posts/sp-153-bees.md": b"![](sp-153-bees/hive.png) SP-PENDINGS",
        "posts/en-sp-153-bees.md": b"SP-153",
        "posts/sp-153-bees/hive.png": PICTURE,
        "posts/a/sp-153-bees-cover.png": PICTURE,
        "posts/zebra.md": b'---\nticketId: "SP-154"\n---\n',
        "GUIDE.md": b"Write SP-PENDING.",
    }
    assert served.tip_passed()


def test_an_ambiguous_grouping_is_refused_with_the_reason(served):
    for n, extra in enumerate(
        [
            {"posts/sp-pending-cover.png": PICTURE},
            {"posts/index.md": "New: SP-PENDING"},
            {"posts/sp-pending-ants-en.md": "Ants"},
        ]
    ):
        outcome = served.land(served.task(f"t{n}", article("ants") | article("bees") | extra))
        assert outcome["reason"] == "ambiguous_placeholder"
        assert next(iter(extra)) in outcome["message"]
    assert reserve(served) == "SP-152"


def test_a_template_on_the_target_keeps_its_placeholder(lab):
    lab.create({"posts/TEMPLATE.md": "ticketId: SP-PENDING\n"}).serve()
    lab.landed("t", article("a") | {"posts/TEMPLATE.md": "ticketId: SP-PENDING\ntitle:\n"})
    assert lab.read("posts/TEMPLATE.md") == b"ticketId: SP-PENDING\ntitle:\n"


def test_a_rejection_and_an_outside_push_leave_no_gap(served):
    served.switch("hold")
    files = [article("a"), article("b") | {"bad": "x"}, article("c")]
    paths = [served.submit(served.task(f"t{n}", each)) for n, each in enumerate(files)]
    eventually(served.gate_runs)
    served.push_from_outside(article("outsider", "SP-152"))
    served.switch("hold", False)
    assert sorted(tickets(map(served.wait, paths))) == [[], ["SP-153"], ["SP-154"]]


def test_reservations_and_placeholders_never_collide(served):
    early = served.task("early", article("early", "SP-152"), series="SP")
    served.switch("hold")
    pending = served.submit(served.task("pending", article("pending")))
    eventually(served.gate_runs)
    assert reserve(served) == "SP-154"
    served.switch("hold", False)
    assert tickets([served.wait(pending), served.land(early)]) == [["SP-153"], ["SP-152"]]
    assert served.land(served.task("late", article("late")))["tickets"] == ["SP-155"]


def test_a_number_that_a_reservation_passed_over_is_given_next_if_it_comes_free(served):
    served.switch("hold")
    doomed = served.submit(served.task("doomed", article("doomed") | {"bad": "x"}))
    eventually(served.gate_runs)
    reserved = served.task("reserved", article("reserved", "SP-153"), series="SP")
    served.switch("hold", False)
    assert tickets([served.wait(doomed), served.land(reserved)]) == [[], ["SP-153"]]
    assert served.crash().serve().land(served.task("next", article("next")))["tickets"] == [
        "SP-152"
    ]
    assert reserve(served) == "SP-154"


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_events_leaves_no_duplicate_and_no_gap(served, seed):
    chance, paths, reserved = random.Random(seed), [], []
    for n, event in enumerate(chance.choices("pppprrbbuoc", k=24)):
        if event == "c":
            served.crash().serve()
        elif event == "o":
            served.push_from_outside({f"outside{n}": "x"})
        elif event == "u":
            reserved.append(reserve(served))
        else:
            ticket = reserve(served) if event == "r" else "SP-PENDING"
            files = article(f"a{n}", ticket) | ({f"bad{n}": "x"} if event == "b" else {})
            paths.append((served.submit(served.task(f"t{n}", files)), event != "b"))
    assert all((served.wait(path)["state"] == "landed") == good for path, good in paths)
    landed = [name.split("-")[1] for name in served.files("posts")]
    given = [int(number) for number in landed] + [int(ticket[3:]) for ticket in reserved]
    # Numbers that came free at the very end are the next to be given.
    while (number := int(reserve(served)[3:])) < max(given):
        given.append(number)
    assert sorted(given) == list(range(152, number))


def test_a_number_reserved_after_a_check_is_not_landed_from_its_cache(served):
    path = served.task("checked", article("a"))
    served.call("check", path)
    assert reserve(served) == "SP-152"
    assert served.land(path)["tickets"] == ["SP-153"]


@pytest.mark.parametrize("meanwhile", ["nothing", "sync", "merge", "rebase", "amend"])
def test_editing_an_article_after_it_landed_edits_the_numbered_file(served, meanwhile):
    path, name = served.landed("t", {"posts/sp-pending-a.md": "SP-PENDING\none\n"}), "sp-pending-a"
    if meanwhile == "sync":
        served.call("sync", path)
    elif meanwhile in ("merge", "rebase"):
        served.git(meanwhile, "origin/main", cwd=path)
    if (path / "posts/sp-152-a.md").exists():
        name = "sp-152-a"
    for text in ("two", "three"):
        write(path, {f"posts/{name}.md": f"{name[:-2].upper()}\n{text}\n"})
        served.git("commit", "-qam", text, *["--amend"] * (meanwhile == "amend"), cwd=path)
        assert served.land(path)["state"] == "landed"
        assert served.read("posts/sp-152-a.md") == f"SP-152\n{text}\n".encode()
    served.commit(path, {"posts/en-sp-pending-a.md": "SP-PENDING"})
    assert served.land(path)["tickets"] == ["SP-152"]
    assert served.files("posts") == ["posts/en-sp-152-a.md", "posts/sp-152-a.md"]
    assert served.call("sync", path)["exit"] == 0
    assert sorted(file.name for file in (path / "posts").iterdir()) == [
        "en-sp-152-a.md",
        "sp-152-a.md",
    ]


def test_an_edit_of_a_placeholder_file_never_overwrites_someone_elses(served):
    path = served.landed("first", {"posts/sp-pending-a.md": "SP-PENDING one"})
    served.landed("second", {"posts/sp-152-a.md": "SP-152 corrected"})
    served.commit(path, {"posts/sp-pending-a.md": "SP-PENDING two"})
    assert served.land(path)["reason"] == "conflict"


def test_duplicates_are_rejected_naming_the_owner(served):
    served.task("holder", series="SP")
    served.landed("picker", article("cat", "SP-160"))
    cases = {
        "holder": article("dog", "SP-152"),
        "picker": article("dog", "SP-160"),
        "posts/sp-160-cat.md": {"posts/dog.md": "---\nticketId: SP-160\n---\n"},
        "more than one article": article("ant", "SP-170") | article("bee", "SP-170"),
        "posts/sp-180-outsider.md": article("dog", "SP-180"),
    }
    paths = [served.task(f"t{n}", files) for n, files in enumerate(cases.values())]
    served.push_from_outside(article("outsider", "SP-180"))
    for owner, outcome in zip(cases, served.burst(paths), strict=True):
        assert (outcome["reason"], owner in outcome["message"]) == ("duplicate_ticket", True)


def test_twins_renames_citations_and_old_duplicates_are_fine(lab):
    old = (
        article("cat", "SP-1")
        | article("dog", "SP-2")
        | article("x", "SP-3")
        | article("y", "SP-3")
    )
    lab.create(old | {"posts/intro.md": "id: SP-4"}).serve()
    changes = [
        {"posts/en-sp-1-cat.md": "ticketId: SP-1", "posts/sp-1-photo.png": PICTURE},
        {"posts/sp-2-dog.md": None} | article("hound", "SP-2"),
        {"posts/sp-pending-reply-to-sp-1.md": "---\nrelated: SP-2\n---\nSee SP-1."},
        {"posts/sp-3-x.md": "edited", "posts/en-sp-3-y.md": "twin"},
        {"posts/en-intro.md": "id: SP-4"},
    ]
    outcomes = lab.burst([lab.task(f"t{n}", files) for n, files in enumerate(changes)])
    assert [outcome["state"] for outcome in outcomes] == ["landed"] * 5


def test_the_operator_sees_and_releases_reservations(served):
    served.task("idle", series="SP")
    served.landed("done", article("a"))
    listed = served.operator("tickets")["tickets"]
    assert [(t["ticket"], t["task"], t["state"]) for t in listed] == [
        ("SP-152", "idle", "reserved"),
        ("SP-153", "done", "landed"),
    ]
    assert served.operator("tickets", "--release", "SP-153")["exit"] == 1
    assert served.operator("tickets", "--release", "SP-152")["exit"] == 0
    assert reserve(served) == "SP-154"
    served.landed("heir", article("b", "SP-152"))


def test_other_formats_need_no_counter_file(lab):
    series = '[series.ADR]\npaths = ["adr/**"]\nformat = "{n:04}"\n'
    series += '[series.V]\npaths = ["sql/**"]\nformat = "V{n}__"\n'
    old = {"adr/0007-old.md": "", "adr/2024-01-05-notes.md": "", "sql/V11__old.sql": ""}
    lab.create(old, TARGET + GATE + series).serve()
    files = {"adr/adr-pending-queue.md": "# ADR-PENDING: PENDING", "sql/v-pending__users.sql": ""}
    assert lab.land(lab.task("new", files))["tickets"] == ["0008", "V12"]
    assert lab.read("adr/0008-queue.md") == b"# 0008: PENDING"
    assert "sql/V12__users.sql" in lab.files()
    assert lab.land(lab.task("dup", {"sql/V12__posts.sql": ""}))["reason"] == "duplicate_ticket"


def test_an_agents_counter_edits_land_except_for_next(lab):
    counter = (
        '\ufeff{\r\n\t"SP": {"next": 152,\r\n\t"label": "文章"},\r\n\r\n\t"Z": {"next": 1}\r\n}'
    )
    lab.create({"counter.json": counter}).serve()
    edits = [
        counter.replace("152", "153"),
        counter.replace("152", "999").replace("文章", "随笔"),
        counter.replace("152", "7").replace('"next": 1}', '"next": 1}, "N": {"next": 5}'),
    ]
    paths = [lab.task(f"t{n}", article(f"a{n}") | {"counter.json": e}) for n, e in enumerate(edits)]
    assert tickets(lab.burst(paths)) == [["SP-152"], ["SP-153"], ["SP-154"]]
    expected = edits[2].replace(": 7", ": 155").replace("文章", "随笔")
    assert lab.read("counter.json").decode() == expected
    assert lab.land(lab.task("breaker", {"counter.json": "{"}))["reason"] == "bad_counter"


def test_a_broken_counter_on_the_target_holds_up_only_numbered_work(lab):
    lab.create({"counter.json": '{"SP": {"next": 152,}}'}).serve()
    assert "not valid JSON" in lab.call("ticket", series="SP")["error"]["message"]
    waiting = lab.submit(lab.task("waiting", article("a")))
    lab.blocked_by("bad_counter")
    lab.landed("repair", {"counter.json": COUNTER})
    assert lab.wait(waiting)["tickets"] == ["SP-152"]


def test_a_generator_runs_after_numbering_and_sees_the_candidates_history(lab):
    script = "git log --format= --name-only -- posts > index.txt; touch litter; echo x > page.txt"
    lab.create({"index.sh": script, "index.txt": ""}, CONFIG + INDEX).serve()
    files = [article(s) | {"index.txt": s, f"docs/{s}/index.txt": s} for s in "ab"]
    lab.burst([lab.task(f"t{n}", each) for n, each in enumerate(files)])
    assert lab.read("index.txt") == b"posts/sp-153-b.md\nposts/sp-152-a.md\n"
    assert (lab.read("docs/b/index.txt"), lab.read("page.txt")) == (b"b", b"title\n")
    assert "litter" not in lab.files()
    assert lab.tip_passed()


def test_a_failing_generator_is_treated_as_a_failing_gate(lab):
    script = 'test ! -e "$SWITCHES/outage" && ! ls poison && ls > index.txt'
    lab.create({"index.sh": script}, CONFIG + INDEX).serve()
    outcomes = lab.burst([lab.task(name, {name: "x"}) for name in ("a", "poison", "b")])
    assert [outcome["reason"] for outcome in outcomes] == [None, "gate_failed", None]
    lab.switch("outage")
    path = lab.submit(lab.task("innocent", {"c": "x"}))
    lab.blocked_by("target_red")
    lab.switch("outage", False)
    assert lab.wait(path)["state"] == "landed"


def test_sync_resolves_generated_files_and_the_counter(lab):
    lab.create({"index.sh": "ls posts > index.txt", "index.txt": ""}, CONFIG + INDEX).serve()
    mine = {
        "index.txt": "mine",
        "counter.json": COUNTER.replace("152", "160").replace("文章", "新"),
    }
    path = lab.task("late", article("late") | mine)
    lab.landed("early", article("early"))
    assert lab.call("sync", path)["exit"] == 0
    assert json.loads((path / "counter.json").read_text()) == {"SP": {"label": "新", "next": 153}}
    assert (path / "index.txt").read_text() == "sp-152-early.md\n"
    assert lab.land(path)["tickets"] == ["SP-153"]


def test_clones_share_one_sequence_and_a_taken_reservation_gets_a_way_out(served):
    other = served.clone("other")
    served.serve(other)
    loser = served.task("loser", article("mine", "SP-152"), series="SP")
    assert served.land(served.task("first", article("first"), other))["tickets"] == ["SP-152"]
    paths = [served.task(f"t{n}", article(f"t{n}"), (served.repo, other)[n % 2]) for n in range(4)]
    assert sorted(tickets(at_once(served.land, paths))) == [[f"SP-{n}"] for n in range(153, 157)]
    outcome = served.land(loser)
    assert (outcome["reason"], "SP-PENDING" in outcome["next"]) == ("duplicate_ticket", True)


def test_a_number_that_is_being_pushed_is_not_reserved(served):
    wait = 'touch "$SWITCHES/pushing"; while test -e "$SWITCHES/slow"; do sleep 0.02; done'
    served.hook("pre-receive", wait)
    served.switch("slow")
    path = served.task("picker", article("a", "SP-152"))
    served.call("check", path)
    served.submit(path)
    eventually((served.switches / "pushing").exists)
    number = reserve(served)
    served.switch("slow", False)
    assert (number, served.wait(path)["tickets"]) == ("SP-153", ["SP-152"])


def test_an_outside_push_is_seen_by_the_next_reservation_and_ends_one_that_it_took(served):
    served.task("loser", series="SP")
    served.push_from_outside(article("a", "SP-152") | article("b", "SP-153"))
    time.sleep(1.1)  # The daemon trusts its last look for a second.
    assert reserve(served) == "SP-154"
    assert served.call("start", name="loser", series="SP")["ticket"] == "SP-155"
    assert served.operator("tickets")["tickets"][0]["state"] == "taken"


def test_a_late_picture_joins_its_own_tasks_article_and_is_refused_from_another(served):
    path = served.landed("writer", article("ants"))
    served.commit(path, {"posts/sp-pending-ants-hill.png": PICTURE})
    assert served.land(path)["tickets"] == ["SP-152"]
    outcome = served.land(served.task("translator", {"posts/ja-sp-pending-ants.md": "x"}))
    assert "posts/sp-152-ants" in outcome["message"]
    assert outcome["reason"] == "ambiguous_placeholder"


def test_a_files_own_id_is_never_mixed_up_with_a_new_articles(served):
    files = article("new") | {"posts/sp-152-mine.md": "ticketId: SP-PENDING"}
    assert served.land(served.task("both", files, series="SP"))["tickets"] == ["SP-152", "SP-153"]
    assert served.read("posts/sp-152-mine.md") == b"ticketId: SP-152"
    torn = served.task("torn", {"posts/sp-pending-torn.md": "ticketId: SP-300"})
    assert served.land(torn)["reason"] == "ambiguous_placeholder"


def test_a_deleted_articles_number_is_only_for_bringing_it_back(served):
    path = served.landed("writer", {"posts/sp-pending-a.md": "SP-PENDING"})
    served.commit(path, {"posts/sp-pending-a.md": None})
    assert (served.land(path)["state"], served.files("posts")) == ("landed", [])
    assert served.land(served.task("other", article("b", "SP-152")))["reason"] == "duplicate_ticket"
    served.landed("restorer", article("a", "SP-152"))


def test_a_generator_sees_the_date_that_lands(lab):
    gate = {"gate.sh": "git log -1 --format=%cI | cmp - index.txt"}
    lab.create(gate | {"index.sh": "git log -1 --format=%cI > index.txt; sleep 1"}, CONFIG + INDEX)
    lab.serve().landed("dated", {"a": "a"})


def test_work_that_cannot_be_built_keeps_no_slot_from_the_repair(lab):
    lab.create({"counter.json": "{", "gate.sh": "grep next counter.json"}).serve()
    stalled = lab.task("stalled", article("a"))
    assert "counter.json" in lab.call("check", stalled)["message"]
    paths = [lab.submit(stalled), lab.submit(lab.task("plain", {"a": "a"}))]
    eventually(lambda: any(e["data"]["code"] == "target_red" for e in lab.entries("blocked")))
    lab.landed("repair", {"counter.json": COUNTER})
    assert [lab.wait(path)["state"] for path in paths] == ["landed", "landed"]


def test_an_article_that_landed_through_another_task_is_not_numbered_again(served):
    author, borrower = served.task("author", article("cats")), served.task("borrower")
    served.git("merge", "-q", served.git("rev-parse", "HEAD", cwd=author), cwd=borrower)
    served.commit(borrower, article("dogs"))
    assert served.land(borrower)["reason"] == "foreign_commits"
    served.operator("approve", "borrower")
    assert served.wait(borrower)["tickets"] == ["SP-152", "SP-153"]
    assert served.call("submit", author)["error"]["code"] == "nothing_to_land"
    [(name, text)] = article("cats").items()
    served.commit(author, {name: f"{text}More.\n"})
    assert served.land(author)["tickets"] == []
    assert served.files("posts") == ["posts/sp-152-cats.md", "posts/sp-153-dogs.md"]
    assert served.read("posts/sp-152-cats.md").endswith(b"More.\n")


def test_a_task_that_another_built_on_goes_on_editing_its_own_article(served):
    [(name, text)] = article("cats").items()
    author, borrower = served.task("author", {name: text}), served.task("borrower", {"b": "b"})
    served.git(
        "merge", "-q", "--no-edit", served.git("rev-parse", "HEAD", cwd=author), cwd=borrower
    )
    served.commit(author, {name: f"{text}A wrong claim.\n"})
    assert [each["state"] for each in served.burst([author, borrower])] == ["landed"] * 2
    served.commit(author, {name: text, name.replace(".md", ".en.md"): text})
    assert served.land(author)["tickets"] == ["SP-152"]
    assert b"wrong" not in served.read("posts/sp-152-cats.md")


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_deleting_a_landed_draft_without_a_sync_deletes_its_article(lab, strategy):
    lab.create(config=f'{CONFIG}[queue]\nstrategy = "{strategy}"\n').serve()
    # The file is so short that git cannot recognise it after its numbering.
    path = lab.landed("t", {"posts/sp-pending-a.md": "SP-PENDING", "posts/sp-pending-b.md": "b"})
    lab.commit(path, {"posts/sp-pending-a.md": None, "other": "x"})
    assert lab.land(path)["state"] == "landed"
    assert lab.files("posts") == ["posts/sp-153-b.md"]
