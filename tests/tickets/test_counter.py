"""The counter file, however it was saved."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinatord.tickets import counter

words = st.sampled_from(["next", "SP", '"next": 9', "文章", "\\", "{", ""])
extras = st.dictionaries(words, words | st.dictionaries(words, st.integers()) | st.lists(words))
numbers = st.integers(0, 10**9)


@given(
    st.dictionaries(words, st.tuples(numbers, numbers, extras)),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
)
def test_writing_changes_the_numbers_and_no_other_byte(series, indent, newline, mark, escaped):
    def saved(which):
        document = {name: each[2] | {"next": each[which]} for name, each in series.items()}
        text = json.dumps(document, indent=indent, ensure_ascii=escaped)
        return (mark + text.replace("\n", newline)).encode()

    assert counter.read(saved(0)) == {name: each[0] for name, each in series.items()}
    assert counter.write(saved(0), {name: each[1] for name, each in series.items()}) == saved(1)


def test_a_quoted_number_stays_quoted_and_padded():
    assert counter.write(b'{"A": {"next": "0009"}}', {"A": 10}) == b'{"A": {"next": "0010"}}'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[1]", "not an object"),
        (b'{"A": {"next": 1.5}}', "whole number"),
        (b'{"A": {"next": -1}}', "whole number"),
        (b'{"A": {"next": 1}, "A": {"next": 2}}', "two values"),
        (b'{"A": 152}', "but not as"),
        (b'{"a": {"next": 152}}', "but not as"),
        ('{"A": {"next": 1}}'.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_that_cannot_be_trusted_says_why(content, cause):
    with pytest.raises(counter.Unreadable, match=cause):
        counter.read(content, ["A"])
