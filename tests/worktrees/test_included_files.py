"""What .worktreeinclude lists reaches tasks, and goes no further."""

from support.lab import eventually, settings, write

SECRET = "sk-0123456789abcdef"
IGNORED = {".gitignore": ".env\nbuild/\nconfig/\npackages/\n"}


def test_ignored_files_that_are_listed_reach_the_set_up_and_the_task_but_no_gate(lab):
    listed = "\ufeff.env\r\n# Keys\r\nconfig/*\r\n!config/own\r\nnotes.txt\r\npage.txt\r\nodd\\\r\n"
    config = settings("test ! -e .env", setup="mkdir build; ls -A > build/seen")
    lab.create(IGNORED | {".worktreeinclude": listed, "app/a": "a"}, config)
    wanted = [".env", "app/.env", "config/a b", "config/deep/c"]
    unwanted = ["config/own", "notes.txt", "packages/x/.env"]
    write(lab.repo, dict.fromkeys([*wanted, *unwanted, "page.txt"], "mine"))
    path = lab.serve().task("t", {"b": "b"})
    assert [name for name in wanted + unwanted if (path / name).exists()] == wanted
    assert (path / "page.txt").read_text() == "title\n"
    assert ".env\n" in (path / "build/seen").read_text()
    assert lab.land(path)["state"] == "landed"
    assert not set(wanted) & set(lab.files())


def test_a_spare_follows_the_list_and_its_files(lab):
    write(lab.create(IGNORED, settings(pool=1)).repo, {".env": "1", ".worktreeinclude": ".env"})
    lab.serve()
    for name, change in {"2": {".env": "2"}, "none": {".worktreeinclude": None}}.items():
        eventually(lambda: lab.call("status")["worktrees"]["spare"])
        write(lab.repo, change)
        file = lab.task(name) / ".env"
        assert (file.read_text() if file.exists() else "none") == name


def test_neither_such_a_file_nor_its_secret_lands(lab):
    lab.create(IGNORED | {".worktreeinclude": "config/\n"}, settings())
    write(lab.repo, {"config/local.yml": f"api_key: {SECRET}\n"})
    forced = lab.serve().task("forced")
    lab.git("add", "--force", "config/local.yml", cwd=forced)
    lab.commit(forced, {})
    assert lab.land(forced)["reason"] == "local_file"
    assert lab.land(lab.task("pasted", {"a.py": SECRET}))["reason"] == "known_secret"
