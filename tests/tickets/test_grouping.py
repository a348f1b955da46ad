"""Which files are one article."""

import pytest

from coordinatord import config
from coordinatord.tickets.placeholders import group
from coordinatord.tickets.series import Series

SERIES = Series("SP", config.SeriesSettings(paths=("**",)))


@pytest.mark.parametrize(
    "articles",
    [
        [["cats-sp-pending.md", "en-cats-sp-pending.md"], ["dogs-sp-pending.md"]],
        [["cats/sp-pending.md"], ["dogs/sp-pending.md"]],
        [["go-intro.md"], ["en/intro.md", "intro.md", "zh-tw-intro.md"]],
        [["2026/notes.md"], ["2027/notes.md"]],
        [["cats/index.ja.md", "cats/index.md"], ["dogs/index.md"]],
        [["sp-pending-x.md", "sp-pending-x-data.csv"], ["sp-pending-y.json"]],
        [["sp-pending-part-2.md"], ["sp-pending-part.md"]],
        [["sp-pending-users.down.sql", "sp-pending-users.up.sql"]],
    ],
)
def test_twins_are_grouped_and_articles_are_kept_apart(articles):
    paths = [path for files in articles for path in files]
    assert list(group(SERIES, paths, ()).values()) == articles
    assert SERIES.count_articles([p.replace("pending", "7") for p in paths]) == len(articles)
