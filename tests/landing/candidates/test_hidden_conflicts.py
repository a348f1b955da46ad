"""Keys that both sides add at different places, which git merges without a conflict."""

import pytest

from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.repeated_keys import merge_repeats_a_key


def test_a_key_that_two_tasks_add_is_a_conflict_that_sync_explains(lab):
    def data(first="", last=""):
        return {"data.json": f'{{\n{first}"a": 1,\n"b": 2,\n"c": 3,\n{last}"d": 4\n}}\n'}

    lab.create(data()).serve()
    late, other = (
        lab.task("late", data(last='"k": 2,\n')),
        lab.task("other", data(last='"x": 0,\n')),
    )
    lab.landed("early", data(first='"k": 1,\n'))
    assert lab.land(late)["reason"] == "conflict"
    assert "twice" in lab.call("sync", late)["lines"][0]
    lab.commit(late, data(first='"k": 2,\n'))
    assert [each["state"] for each in lab.burst([late, other])] == ["landed", "landed"]
    assert lab.read("data.json").decode() == data('"k": 2,\n', '"x": 0,\n')["data.json"]


@pytest.mark.parametrize(
    ("language", "once", "twice"),
    [
        (Language.JSON, '[{"k": 1}, {"k": 2}]', '[{"k": 1, "k": 2}]'),
        (Language.JSON, '{"k": "//"}', '\ufeff{"k": "//", // A note\r\n"k": 2,\r\n}'),
        (Language.TOML, "[a]\nk = 1\n[b]\nk = 2\n", "[a]\nk = 1\nk = 2\n"),
        (Language.TOML, "[[a]]\n[[a]]\n", "[a]\n[a]\n"),
        (Language.YAML, "- &x {k: *x}\n- k: !Ref b\n", "---\n---\na:\n- k: 1\n  k: 2\n"),
    ],
)
def test_only_a_repeat_that_the_merge_made_counts(language, once, twice):
    once, twice = once.encode(), twice.encode()
    assert merge_repeats_a_key(language, once, once, twice)
    assert not merge_repeats_a_key(language, b"", b"", once)
    assert not merge_repeats_a_key(language, twice, once, twice)
