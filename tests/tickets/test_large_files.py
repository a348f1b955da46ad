import tracemalloc

import anyio

from coordinatord.config import SeriesSettings
from coordinatord.git.commands import Git
from coordinatord.tickets.documents import read_documents, read_starts
from coordinatord.tickets.series import Catalogue


def test_only_a_file_with_a_placeholder_is_held_whole(lab):
    front = b"---\nid: SP-7\n---\n"
    files = {
        "posts/data.csv": front + b"1,payment-pending\n" * 1_500_000,
        "posts/empty.md": b"",
        "posts/long.md": b"word " * 30_000 + b"SP-Pending\n",
        "posts/short.md": b"SP-PENDING",
    }
    git = Git(lab.create(files, remote=False).repo)
    entries = anyio.run(git.files, "HEAD", "posts")
    catalogue = Catalogue({"SP": SeriesSettings(("posts",))})
    tracemalloc.start()
    starts = anyio.run(read_starts, git, entries)
    documents = anyio.run(read_documents, git, catalogue, entries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 5_000_000
    assert starts["posts/data.csv"].startswith(front)
    assert documents == files | {"posts/data.csv": starts["posts/data.csv"]}
