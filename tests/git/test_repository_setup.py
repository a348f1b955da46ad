"""The repository's own arrangements keep working: drivers, signing, LFS, submodules, Python."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.lab import CONFIG, TARGET, eventually, write

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


def test_merge_attributes_and_drivers_come_from_the_target_not_the_operators_checkout(lab):
    lab.create({"news": "", "total": "0\n"}).git("switch", "-qc", "old")
    lab.git("config", "merge.sum.driver", "sh sum.sh %O %A %B")
    summing = 'echo chatter; echo $(($(cat $2) + $(cat $3) - $(cat $1))) > "$2"'
    lab.push_from_outside(
        {".gitattributes": "news merge=union\ntotal merge=sum\n", "sum.sh": summing}
    )
    lab.serve()
    paths = [lab.task(n, {"news": f"{n}\n", "total": f"{n}\n"}) for n in "12"]
    assert [outcome["state"] for outcome in lab.burst(paths)] == ["landed", "landed"]
    assert (lab.read("news"), lab.read("total")) == (b"1\n2\n", b"3\n")


def test_a_merge_driver_that_is_missing_blames_nobody(lab):
    lab.create({".gitattributes": "page.txt merge=own\n"}).serve()
    lab.git("config", "merge.own.driver", "no-such-driver %A")
    late = lab.task("late", {"page.txt": "late"})
    lab.landed("early", {"page.txt": "early"})
    lab.submit(late)
    lab.blocked_by("missing_tool")
    lab.landed("unrelated", {"a": "a"})
    lab.git("config", "merge.own.driver", "cp %B %A")
    assert lab.wait(late)["state"] == "landed"
    assert len(lab.entries("blocked")) == 1


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_commits_are_signed_and_a_failing_signer_blocks(served):
    path, key = served.task("signed", {"a": "a"}), served.root / "key"
    for name, value in {
        "commit.gpgSign": "true",
        "gpg.format": "ssh",
        "user.signingKey": key,
    }.items():
        served.git("config", name, value)
    served.submit(path)
    assert "cannot be signed" in served.blocked_by("cannot_commit")["reason"]
    served.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    assert served.wait(path)["state"] == "landed"
    assert "SSH SIGNATURE" in served.git("cat-file", "commit", "main", cwd=served.remote)


def lfs_lab(lab):
    lab.git("lfs", "install", cwd=lab.root)
    files = {"art/.gitattributes": "*.bin filter=lfs -text\n", "art/old.bin": "content"}
    lab.create(files | {"gate.sh": "! grep git-lfs art/*.bin"})
    return lab


@needs_lfs
def test_lfs_content_is_gated_and_uploaded(lab):
    lfs_lab(lab).serve().landed("big", {"art/new.bin": "more content"})
    assert b"git-lfs" in lab.read("art/new.bin")
    assert (lab.clone() / "art/new.bin").read_text() == "more content"


@needs_lfs
@pytest.mark.parametrize("missing", ["program", "filter"])
def test_without_lfs_pointers_are_never_passed_off_as_content(lab, missing):
    lfs_lab(lab)
    if missing == "filter":
        lab.git("config", "--global", "--remove-section", "filter.lfs")
        shutil.rmtree(lab.repo / ".git/hooks")
    else:
        tools = lab.root / "tools"
        tools.mkdir()
        for name in ("git", "sh"):
            (tools / name).symlink_to(shutil.which(name))
        lab.env["PATH"] = os.pathsep.join([lab.env["PATH"].split(os.pathsep)[0], str(tools)])
    assert "lfs" in lab.serve().call("start", name="t")["error"]["message"]


@pytest.mark.parametrize("remote", [True, False])
def test_the_operators_submodule_follows_a_landing_unless_that_would_lose_work(lab, remote):
    library, own = lab.root / "library", lab.repo / "library"
    lab.git("init", "-qb", "main", library, cwd=lab.root)
    lab.commit(library, {"version": "1"})
    lab.create(config=CONFIG if remote else CONFIG.replace("origin", ""), remote=remote)
    lab.git("submodule", "add", "-q", library)
    lab.commit(lab.repo, {})
    lab.run("git", "push", "-q")
    path = lab.serve().task("upgrade")

    def upgrade(version):
        lab.commit(library, {"version": version})
        lab.git("pull", "-q", "origin", "main", cwd=path / "library")
        lab.commit(path, {})
        assert lab.land(path)["state"] == "landed"

    upgrade("2")
    eventually(lambda: lab.git("show", "HEAD:version", cwd=own) == "2")
    write(own, {"version": "mine"})
    upgrade("3")
    eventually(lambda: "git submodule update" in str(lab.entries("warning")))
    assert (own / "version").read_text() == "mine"


def test_a_submodule_pointer_lands_only_once_its_remote_has_the_commit(lab):
    library = lab.root / "library"
    lab.git("init", "-qb", "main", library, cwd=lab.root)
    lab.commit(library, {"version": "1"})
    lab.create({"gate.sh": "test -e library/version"}).git("submodule", "add", "-q", library)
    lab.commit(lab.repo, {})
    lab.git("push", "-q")
    path, bystander = lab.serve().task("upgrade"), lab.task("bystander", {"a": "a"})
    lab.commit(path / "library", {"version": "2"})
    lab.commit(path, {})
    assert "could not fetch a submodule" in lab.land(path)["message"]
    assert "library" in lab.call("finish", path, force=True)["error"]["message"]
    lab.git("push", "-q", "origin", "HEAD:refs/heads/next", cwd=path / "library")
    away = library.rename(lab.root / "away")
    lab.submit(path)
    lab.blocked_by("remote_unreachable")
    away.rename(library)
    assert lab.wait(path)["state"] == "landed"
    lab.call("sync", bystander)
    assert lab.land(bystander)["state"] == "landed"
    assert lab.call("finish", path)["exit"] == 0


def test_an_editable_install_does_not_make_the_gate_test_the_operators_code(lab):
    lab.run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=lab.root)
    write(next(lab.root.glob("venv/lib/*/site-packages")), {"app.pth": f"{lab.repo}/src\n"})
    lab.env["PATH"] = f"{lab.root}/venv/bin:{lab.env['PATH']}"
    lab.create({"src/app.py": "ok = True", "gate.sh": "python -Bc 'import app; assert app.ok'"})
    path = lab.serve().task("break", {"src/app.py": "ok = 0"})
    assert lab.shim("evidence", "--run", "sh gate.sh", cwd=path)["status"] == 1
    assert lab.land(path)["state"] == "rejected"
    assert "editable" in lab.run("coordinatord", "doctor").stdout


def test_stale_bytecode_never_passes_for_the_code_under_test(lab):
    # The same size and the same second: all that Python looks at.
    gate = f"touch -t 202001010000 app.py; '{sys.executable}' -c 'import app; assert app.ok'"
    lab.create({"app.py": "ok = 1", ".gitignore": "__pycache__\n", "gate.sh": gate}).serve()
    lab.landed("warm", {"a": "a"})
    assert lab.land(lab.task("break", {"app.py": "ok = 0"}))["state"] == "rejected"


def test_git_variables_of_the_starting_shell_do_not_reach_gates(lab):
    gate = '[[gate]]\nname = "t"\nrun = "git init -q build/scratch && test -d build/scratch/.git"\n'
    lab.create(config=TARGET + gate)
    lab.env["GIT_DIR"] = str(lab.repo / ".git")
    del lab.serve().env["GIT_DIR"]
    lab.landed("t", {"a": "a"})
    assert lab.git("config", "core.bare") == "false"


def test_no_git_call_can_prompt(served):
    asks = 'cat /dev/tty || echo "prompts: $GIT_TERMINAL_PROMPT" >&2; exit 1'
    path = served.task("t", {"a": "a"})
    served.git("config", "remote.origin.uploadpack", f"{asks} #")
    served.submit(path)
    assert "prompts: 0" in served.blocked_by("remote_unreachable")["reason"]


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names are always UTF-8")
def test_any_file_name_is_only_a_name(served):
    names = ["-rf", "new\nline", ':(top)"*', os.fsdecode(b"caf\xe9"), "posts/sp-pending-\\ é\n.md"]
    first, second = (served.task(text, dict.fromkeys(names, text)) for text in ("one", "two"))
    landed, conflicted = served.burst([first, second])
    assert (landed["tickets"], conflicted["files"]) == (["SP-152"], sorted(names[:4]))
    assert {*names[:4], "posts/sp-152-\\ é\n.md"} <= set(served.files())
    for command in (["status"], ["log"], ["log", "--verify"], ["show", "two"], ["report"]):
        assert served.run("coordinatord", *command).returncode == 0
    assert Path(second, names[3]).exists()


def test_a_repository_with_sha256_ids_works(lab):
    lab.env["GIT_DEFAULT_HASH"] = "sha256"
    path = lab.create().serve().task("t", {"posts/sp-pending-a.md": "a"})
    assert lab.land(path)["tickets"] == ["SP-152"]
    assert lab.call("sync", path)["exit"] == 0


def test_a_gate_sees_every_file_though_the_operators_checkout_is_sparse(lab):
    lab.create({"docs/a": "", "lib/code": "fine", "gate.sh": "! grep -r broken lib"})
    lab.git("sparse-checkout", "set", "docs")
    path = lab.serve().task("t")
    lab.git("sparse-checkout", "disable", cwd=path)
    lab.commit(path, {"lib/code": "broken"})
    assert lab.land(path)["reason"] == "gate_failed"


def test_line_ends_that_git_would_normalise_are_nobodys_change(lab):
    lab.create({"old.txt": "one\r\n", "gate.sh": "touch old.txt"})
    write(lab.repo, {".gitattributes": "*.txt text\n"})
    lab.git("add", ".gitattributes")
    lab.git("commit", "-qm", "Normalise")
    lab.git("push", "-q")
    path = lab.serve().task("t")
    write(path, {"a": "a", "old.txt": "one\r\n"})
    lab.git("add", "a", cwd=path)
    lab.git("commit", "-qm", "Add", cwd=path)
    assert lab.land(path)["state"] == "landed"
    assert lab.call("finish", path)["exit"] == 0


@needs_lfs
def test_an_lfs_store_that_is_away_blames_nobody(lab):
    lfs_lab(lab).git("config", "lfs.pushurl", (lab.root / "nowhere").as_uri())
    path = lab.serve().submit(lab.task("big", {"art/new.bin": "more content"}))
    lab.blocked_by("lfs_failed")
    lab.git("config", "--unset", "lfs.pushurl")
    assert lab.wait(path)["state"] == "landed"
