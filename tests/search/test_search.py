import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agents_shim.protocol import Error
from coordinatord.search import corpus, search, words
from coordinatord.search.source import MAX_FILE_BYTES

FILES = {
    "src/settings.py": "import os\n" + "pass\n" * 20 + "def parseHTTPHeaders():\n    pass\n",
    "src/mail.py": "def deliver(envelope):\n    pass\n",
    "src/paint.py": "def blend(colour):\n    pass\n",
    "posts/zh.md": "# 标题\n\n黑猫在数据库里设置连接池。\n",
    "posts/ja.md": "サーバーの認証を設定します。\n",
}


class Repository:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index

    def git(self, *args):
        identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
        command = ["git", "-C", self.folder, *identity, *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        for path, content in files.items():
            file = self.folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files, message="Update"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def search(self, query, revision=None, **options):
        return search(self.index, self.folder, revision, query, **options)

    def paths(self, query, revision=None):
        return [file["path"] for file in self.search(query, revision)["files"]]

    def documents(self):
        with closing(sqlite3.connect(self.index)) as db:
            return db.execute("SELECT count(*) FROM documents").fetchone()[0]


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    repository = Repository(tmp_path / "checkout", tmp_path / "state" / "index")
    repository.folder.mkdir()
    repository.git("init", "-b", "main")
    return repository


@pytest.fixture
def repo(empty):
    empty.commit(FILES, "Start")
    return empty


def restart():
    corpus._library.cache_clear()


def test_an_answer_has_path_score_lines_and_reason(repo):
    assert repo.search("HTTP header") == {
        "files": [
            {
                "path": "src/settings.py",
                "score": 1.0,
                "lines": [[19, 23]],
                "reason": "mentions HTTP, header",
            }
        ],
        "missing": [],
        "rounds": 2,
    }


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("parse_http_headers", "src/settings.py"),
        ("parsing", "src/settings.py"),
        ("ｅｎｖｅｌｏｐｅ", "src/mail.py"),
        ("paint", "src/paint.py"),
        ("数据库连接", "posts/zh.md"),
        ("猫", "posts/zh.md"),
        ("認証のサーバー", "posts/ja.md"),
        ("ｻｰﾊﾞｰ", "posts/ja.md"),
    ],
)
def test_a_file_is_found_by_another_form_of_its_words(repo, query, path):
    answer = repo.search(query)
    assert (answer["files"][0]["path"], answer["missing"]) == (path, [])


@pytest.mark.parametrize(
    "forms", ["retry retries retried", "stop stopped stopping", "class classes", "URL URLs"]
)
def test_the_forms_of_a_word_are_one_term(forms):
    assert len(words.count(forms)) == 1


def test_uncovered_words_are_named_as_typed(repo):
    assert repo.search("envelope Zeppelins")["missing"] == ["Zeppelins"]
    assert repo.search("数据库防火墙")["missing"] == ["防火墙"]


@pytest.mark.parametrize("query", ["zeppelin", "", "the of", "def zeppelin hangar mooring mast"])
def test_no_files_when_nothing_is_relevant(repo, query):
    assert repo.paths(query) == []


@pytest.mark.parametrize("noise", ['"', "*", "NEAR(", "-", "counted:", "'; --", "\0", "\udcff"])
def test_a_query_is_never_syntax(repo, noise):
    assert repo.paths(f"{noise} envelope {noise}") == ["src/mail.py"]


def test_a_later_round_follows_the_vocabulary_of_the_best_file(repo):
    repo.commit({"a.py": "throttle = TokenBucket()\n", "b.py": "class TokenBucket: ...\n"})
    first, second = repo.search("throttle")["files"]
    assert (first["path"], second["path"]) == ("a.py", "b.py")
    assert second["reason"] == "shares words with the best files"


def test_one_round_is_enough_only_for_three_good_files_and_nothing_missing(repo):
    repo.commit({f"{name}.txt": f"lantern wick {name}\n" for name in ("one", "two", "three")})
    assert repo.search("lantern wick")["rounds"] == 1
    assert repo.search("lantern wick zeppelin")["rounds"] > 1


def test_a_similar_commit_lifts_the_files_that_it_changed(repo):
    before = repo.commit({"a.txt": "lantern\n", "b.txt": "lantern\n"})
    commit = repo.commit({"b.txt": "lantern!\n"}, "Stop the flicker")
    repo.commit({"a.txt": "lantern?\n"})
    best = repo.search("lantern flicker")["files"][0]
    assert best["path"] == "b.txt"
    assert commit[:10] in best["reason"]
    assert repo.paths("lantern flicker", before) == ["a.txt", "b.txt"]


def test_later_commits_in_the_index_do_not_change_an_answer(repo):
    old = repo.git("rev-parse", "HEAD")
    expected = repo.search("envelope colour", old)
    repo.commit({f"{n}.txt": f"envelope {n}\n" for n in range(9)}, "Colour the envelope")
    assert repo.search("envelope colour") != expected
    restart()
    assert repo.search("envelope colour", old) == expected


def test_a_worktree_is_searched_as_it_stands(repo):
    assert repo.paths("lantern") == []
    repo.write({"staged.txt": "lantern one"})
    repo.git("add", "staged.txt")
    repo.write({"src/paint.py": "lantern two", "new/un tracked.txt": "lantern three"})
    repo.write({".gitignore": "*.log", "ignored.log": "lantern"})
    (repo.folder / "src/mail.py").unlink()
    assert set(repo.paths("lantern")) == {"staged.txt", "src/paint.py", "new/un tracked.txt"}
    assert repo.paths("colour") == repo.paths("envelope") == repo.paths("lantern", "HEAD") == []
    assert repo.paths("envelope", "HEAD") == ["src/mail.py"]


def test_each_edit_of_one_file_is_seen(repo):
    for word in ("lantern", "zeppelin", "mooring"):
        repo.write({"src/paint.py": word})
        assert repo.paths(word) == ["src/paint.py"]
    repo.git("checkout", "src/paint.py")
    assert repo.paths("mooring") == []


def test_a_conflicted_file_is_searched_with_both_sides(repo):
    repo.git("switch", "-c", "side")
    repo.commit({"src/mail.py": "lantern\n"})
    repo.git("switch", "main")
    repo.commit({"src/mail.py": "zeppelin\n"})
    with pytest.raises(subprocess.CalledProcessError):
        repo.git("merge", "side")
    assert repo.paths("lantern") == repo.paths("zeppelin") == ["src/mail.py"]


def test_a_repository_without_commits_can_be_searched(empty):
    assert empty.paths("lantern") == []
    empty.write({"notes.md": "lantern"})
    assert empty.paths("lantern") == ["notes.md"]


def test_worktrees_share_the_index_but_not_their_changes(repo, tmp_path):
    other = Repository(tmp_path / "other", repo.index)
    repo.git("worktree", "add", other.folder)
    repo.search("envelope")
    documents = repo.documents()
    other.write({"src/mail.py": "lantern"})
    assert (other.paths("lantern"), repo.paths("lantern")) == (["src/mail.py"], [])
    assert repo.documents() == documents + 1


@pytest.mark.parametrize("committed", [False, True])
def test_binaries_links_and_huge_files_are_skipped(repo, tmp_path, committed):
    (tmp_path / "lantern").write_text("lantern")
    (repo.folder / "link").symlink_to(tmp_path / "lantern")
    repo.write({"binary": b"lantern\0", "huge": "lantern".ljust(MAX_FILE_BYTES + 1)})
    repo.write({"largest": "lantern".ljust(MAX_FILE_BYTES)})
    repo.git("init", "nested")
    repo.git("-C", "nested", "commit", "--allow-empty", "-m", "lantern")
    if committed:
        repo.commit({})
    assert repo.paths("lantern") == ["largest"]


@pytest.mark.parametrize("name", ["\nnew\nline", "tab\t and space", "-dash", "中文", "caf\udce9"])
def test_odd_file_names_come_back_unchanged(repo, name):
    try:
        repo.write({name: b"lantern \xff"})
    except OSError:
        pytest.skip("this file system refuses the name")
    assert json.loads(json.dumps(repo.search("lantern")))["files"][0]["path"] == name
    repo.commit({}, "Light the lantern")
    repo.commit({}, "Change nothing")
    (found,) = repo.search("lantern", "HEAD")["files"]
    assert found["path"] == name
    assert "similar commit" in found["reason"]


def test_the_budget_cuts_the_worst_files_but_never_the_best(repo):
    repo.commit({f"{n}.txt": "lantern " * (n + 1) for n in range(12)})
    whole, cut = repo.search("lantern"), repo.search("lantern", budget=400)
    assert len(json.dumps(cut)) <= 400
    assert 1 < len(cut["files"]) < len(whole["files"])
    assert cut["files"] == whole["files"][: len(cut["files"])]
    assert repo.search("lantern", budget=0)["files"] == whole["files"][:1]


def garble(index):
    index.write_bytes(b"not a database" * 100)


def truncate(index):
    os.truncate(index, index.stat().st_size // 2)


def change_version(index):
    with closing(sqlite3.connect(index)) as db:
        db.executescript("PRAGMA user_version = 99; DELETE FROM documents WHERE id % 2")


def lose_terms(index):
    with closing(sqlite3.connect(index)) as db:
        db.executescript("DROP TABLE terms")


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("harm", [garble, truncate, change_version, lose_terms, os.unlink])
def test_a_damaged_index_is_rebuilt(repo, harm, restarted):
    repo.search("envelope")
    harm(repo.index)
    if restarted:
        restart()
    repo.write({"new.txt": "an envelope"})
    assert set(repo.paths("envelope")) == {"new.txt", "src/mail.py"}


def test_stale_blobs_do_not_pile_up(repo, monkeypatch):
    monkeypatch.setattr(corpus, "STALE_TERMS", 0)
    sizes = []
    for edit in range(12):
        repo.write({"draft.txt": f"lantern {edit} " * 500})
        assert repo.paths("lantern") == ["draft.txt"]
        sizes.append(repo.documents())
    assert max(sizes) <= sizes[0] + 2


def test_expected_failures_have_codes(repo):
    with pytest.raises(Error) as unknown:
        repo.search("envelope", "--nowhere")
    repo.index = repo.folder / "src/mail.py/index"
    with pytest.raises(Error) as unwritable:
        repo.search("envelope")
    assert (unknown.value.code, unwritable.value.code) == ("unknown_revision", "index_failed")


def test_importing_the_package_loads_neither_git_nor_sqlite():
    code = "import sys, coordinatord.search; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"git", "sqlite3"}.intersection(loaded)
