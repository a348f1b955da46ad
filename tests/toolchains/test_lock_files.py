"""Lock files are merged by the real tools, against a registry that the test serves on loopback."""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import pytest

from coordinatord import toolchains
from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import LockVersions
from coordinatord.toolchains.lock_files import combine_toml, relock, toml_pins
from coordinatord.toolchains.node_locks import combine_pnpm, npm_pins, pnpm_pins

from support.lab import needs, write


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


class Tool:
    """A package manager with a registry of its own. A package's needs are major versions."""

    def __init__(self, root, url, pages):
        self.root, self.url, self.pages, self.releases = root, url, pages, {}
        self.env = {
            "PATH": os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]),
            "HOME": str(root),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            "npm_config_registry": url,
            "npm_config_update_notifier": "false",
            "UV_DEFAULT_INDEX": f"{url}/simple",
            "UV_PYTHON": sys.executable,
            "UV_PYTHON_DOWNLOADS": "never",
            "POETRY_VIRTUALENVS_CREATE": "false",
            "POETRY_KEYRING_ENABLED": "false",
            "GOPROXY": url,
            "GOSUMDB": "off",
            "GOTOOLCHAIN": "local",
            "GOFLAGS": "-modcacherw",
        }

    def run(self, argv, folder):
        # A home for each checkout, so that no cache hides a new release.
        home = folder.with_suffix(".home")
        home.mkdir(exist_ok=True)
        env = self.env | {"HOME": str(home)}
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=90)
        return Finished(done.returncode, done.stdout + done.stderr, 0.0)

    def must(self, command, folder):
        finished = self.run(command.split(), folder)
        assert finished.ok, finished.tail

    def lock(self, name, wanted, start=None):
        folder = self.root / name
        write(folder, self.manifest(wanted))
        if start:
            (folder / self.lock_file).write_bytes(start)
        self.must(self.lock_command, folder)
        return (folder / self.lock_file).read_bytes()

    def merge(self, wanted, *versions):
        folder = self.root / "merged"
        files = self.manifest(wanted)
        write(folder, files | {self.lock_file: "<<<<<<< conflict\n"})

        async def run(argv, folder):
            return self.run(argv, folder)

        merge = toolchains.owner_of_lock_file(f"web/{self.lock_file}").merge_lock_file
        finished = anyio.run(merge, folder / self.lock_file, LockVersions(*versions), run)
        assert all((folder / name).read_text() == text for name, text in files.items())
        assert not list(self.root.glob("merged/script-ran"))
        return finished

    def merged_pins(self, wanted, *versions):
        finished = self.merge(wanted, *versions)
        assert finished.ok, finished.tail
        self.must(self.check_command, self.root / "merged")
        return self.pins((self.root / "merged" / self.lock_file).read_text())


class Npm(Tool):
    lock_file, pins = "package-lock.json", staticmethod(npm_pins)
    lock_command = "npm install --package-lock-only --ignore-scripts --no-audit"
    check_command = "npm ci --ignore-scripts --no-audit"

    def publish(self, name, version, wanted):
        about = {"name": name, "version": version, "dependencies": self.ranges(wanted)}
        path = f"/{name}/-/{name}-{version}.tgz"
        self.pages[path] = tar_of({"package/package.json": json.dumps(about)})
        digest = base64.b64encode(hashlib.sha512(self.pages[path]).digest()).decode()
        about["dist"] = {"tarball": self.url + path, "integrity": f"sha512-{digest}"}
        versions = self.releases.setdefault(name, {})
        versions[version] = about
        listing = {"name": name, "versions": versions, "dist-tags": {"latest": max(versions)}}
        self.pages[f"/{name}"] = json.dumps(listing).encode()

    def ranges(self, wanted):
        return {name: f"^{major}" for name, major in wanted.items()}

    def manifest(self, wanted):
        scripts = dict.fromkeys(("preinstall", "prepare"), "touch script-ran")
        about = {"name": "app", "scripts": scripts, "dependencies": self.ranges(wanted)}
        return {"package.json": json.dumps(about)}


class Pnpm(Npm):
    lock_file, pins = "pnpm-lock.yaml", staticmethod(pnpm_pins)
    lock_command = "pnpm install --lockfile-only --ignore-scripts"
    check_command = "pnpm install --frozen-lockfile --ignore-scripts"


class Uv(Tool):
    lock_file, pins = "uv.lock", staticmethod(toml_pins)
    lock_command, check_command = "uv lock", "uv lock --check"

    def publish(self, name, version, wanted):
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        about += "".join(f"Requires-Dist: {each}\n" for each in self.ranges(wanted))
        info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
        wheel = zip_of({f"{info}/METADATA": about, f"{info}/WHEEL": "Wheel-Version: 1.0\n"})
        self.pages[f"/{file}"] = wheel
        link = f'<a href="/{file}#sha256={hashlib.sha256(wheel).hexdigest()}">{file}</a>'
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link.encode()

    def ranges(self, wanted):
        return [f"{name}~={major}.0" for name, major in wanted.items()]

    def manifest(self, wanted):
        project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'
        return {"pyproject.toml": f"{project}dependencies = {self.ranges(wanted)}\n"}


class Poetry(Uv):
    lock_file = "poetry.lock"
    lock_command, check_command = "poetry lock", "poetry check --lock"

    def manifest(self, wanted):
        source = f'[[tool.poetry.source]]\nname = "local"\nurl = "{self.url}/simple"\n'
        return {"pyproject.toml": super().manifest(wanted)["pyproject.toml"] + source}


class Cargo(Tool):
    lock_file = "Cargo.lock"
    lock_command, check_command = "cargo update --workspace", "cargo update --workspace --locked"

    def pins(self, text):
        return toml_pins(text) - {("app", "0.1.0")}

    def publish(self, name, version, wanted):
        usual = {"features": [], "optional": False, "default_features": True, "kind": "normal"}
        deps = [usual | {"name": each, "req": f"^{major}"} for each, major in wanted.items()]
        about = {"name": name, "vers": version, "deps": deps, "cksum": "0" * 64, "features": {}}
        path = f"/{name[:2]}/{name[2:4]}/{name}"
        self.pages[path] = self.pages.get(path, b"") + json.dumps(about).encode() + b"\n"
        self.pages["/config.json"] = json.dumps({"dl": self.url}).encode()

    def manifest(self, wanted):
        package = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'
        return {
            "Cargo.toml": package + "".join(f'{name} = "{n}"\n' for name, n in wanted.items()),
            "src/lib.rs": "",
            ".cargo/config.toml": '[source.crates-io]\nreplace-with = "local"\n'
            f'[source.local]\nregistry = "sparse+{self.url}/"\n',
        }


class Go(Tool):
    lock_file = "go.sum"
    lock_command, check_command = "go mod tidy", "go list -mod=readonly -deps ."

    def pins(self, text):
        rows = (line.split() for line in text.splitlines())
        return {(row[0].partition("/")[2], row[1][1:].removesuffix("/go.mod")) for row in rows}

    def publish(self, name, version, wanted):
        module = f"example.test/{name}"
        files = {"go.mod": f"module {module}\n", "a.go": f"package {name}\n"}
        start = f"/{module}/@v/"
        self.pages[f"{start}v{version}.mod"] = files["go.mod"].encode()
        self.pages[f"{start}v{version}.info"] = json.dumps({"Version": f"v{version}"}).encode()
        archive = {f"{module}@v{version}/{path}": text for path, text in files.items()}
        self.pages[f"{start}v{version}.zip"] = zip_of(archive)
        self.pages[f"{start}list"] = f"v{version}\n".encode()

    def manifest(self, wanted):
        modules = "".join(f"\texample.test/{name} v1.0.0\n" for name in sorted(wanted))
        imports = "".join(f'import _ "example.test/{name}"\n' for name in wanted)
        return {
            "go.mod": f"module app\n\ngo 1.21\n\nrequire (\n{modules})\n",
            "a.go": f"package app\n{imports}",
        }


@pytest.fixture
def tool(request, tmp_path):
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = pages.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=partial(server.serve_forever, 0.02)).start()
        yield request.param(tmp_path, f"http://127.0.0.1:{server.server_port}", pages)
        server.shutdown()


def with_tools(*kinds):
    names = {kind: kind.__name__.lower() for kind in kinds}
    cases = [pytest.param(kind, marks=needs(name), id=name) for kind, name in names.items()]
    return pytest.mark.parametrize("tool", cases, indirect=True)


def wants(names):
    return dict.fromkeys(names.split(), 1)


@with_tools(Npm, Pnpm, Uv, Poetry, Cargo, Go)
def test_both_sides_pins_survive_newer_releases(tool):
    for name in ("kept", "gone", "left", "deep"):
        tool.publish(name, "1.0.0", {})
    tool.publish("right", "1.0.0", wants("deep"))
    base = tool.lock("base", wants("gone kept"))
    ours = tool.lock("ours", wants("gone kept left"), base)
    theirs = tool.lock("theirs", wants("kept right"), base)
    for name in ("kept", "left", "right", "deep"):
        tool.publish(name, "1.1.0", {})
    pins = tool.merged_pins(wants("kept left right"), base, ours, theirs)
    names = ["kept", "left", "right"] + ([] if isinstance(tool, Go) else ["deep"])
    assert pins == {(name, "1.0.0") for name in names}


@with_tools(Npm, Pnpm, Cargo)
def test_two_major_versions_of_one_indirect_dependency_both_survive(tool):
    for major, name in enumerate(("left", "right"), 1):
        tool.publish("deep", f"{major}.0.0", {})
        tool.publish(name, "1.0.0", {"deep": major})
    ours, theirs = (tool.lock(name, wants(name)) for name in ("left", "right"))
    tool.publish("deep", "1.1.0", {})
    tool.publish("deep", "2.1.0", {})
    pins = tool.merged_pins(wants("left right"), b"", ours, theirs)
    assert {version for name, version in pins if name == "deep"} == {"1.0.0", "2.0.0"}


@with_tools(Npm, Pnpm, Uv, Cargo)
def test_an_upgrade_by_the_branch_is_kept_and_goes_no_further(tool):
    tool.publish("kept", "1.0.0", {})
    tool.publish("left", "1.0.0", wants("kept"))
    base = tool.lock("base", wants("kept"))
    ours = tool.lock("ours", wants("kept left"), base)
    tool.publish("kept", "1.1.0", {})
    theirs = tool.lock("theirs", wants("kept"))
    tool.publish("kept", "1.2.0", {})
    pins = tool.merged_pins(wants("kept left"), base, ours, theirs)
    assert {("kept", "1.1.0"), ("left", "1.0.0")} <= pins
    assert ("kept", "1.2.0") not in pins


@with_tools(Uv)
def test_a_version_that_neither_side_locked_is_a_failure(tool):
    tool.publish("kept", "1.0.0", {})
    locked = tool.lock("base", wants("kept"))
    tool.publish("kept", "2.0.0", {})
    finished = tool.merge({"kept": 2}, locked, locked, locked)
    assert not finished.ok
    assert "kept 2.0.0" in finished.tail


@with_tools(Npm, Uv)
def test_an_unreadable_lock_file_is_a_failure(tool):
    assert "could not be read" in tool.merge({}, b"", b"[", b"[").tail


def test_pnpms_pins_of_itself_stay_a_document_of_their_own():
    def document(*pins):
        entries = "".join(f"\n  {pin}:\n    resolution: {{}}\n" for pin in pins)
        return f"---\nlockfileVersion: '9.0'\n\npackages:\n{entries}\n"

    base = document("pnpm@12.0.0") + document("kept@1.0.0")
    ours = document("pnpm@12.0.0") + document("kept@1.0.0", "left@1.0.0")
    theirs = document("pnpm@12.1.0") + document("kept@1.0.0", "right@1.0.0")
    merged = combine_pnpm(base, ours, theirs)
    assert merged.startswith(document("pnpm@12.1.0") + "---\n")
    assert {name for name, _ in pnpm_pins(merged.split("---\n")[2])} == {"kept", "left", "right"}


def test_other_files_have_no_owner():
    assert not any(map(toolchains.owner_of_lock_file, ["yarn.lock", "package.json", "my-uv.lock"]))


def test_a_merge_keeps_the_upgrade_that_one_side_made_in_the_lock_file_alone(tmp_path):
    async def accept_the_draft():
        return Finished(0, "", 0.0)

    path = tmp_path / "uv.lock"
    texts = (f'[[package]]\nname = "x"\nversion = "1.0.{n}"\n'.encode() for n in (0, 2, 10))
    merge = partial(relock, combine=combine_toml, pins=toml_pins, lock=accept_the_draft)
    assert anyio.run(merge, path, LockVersions(*texts)).ok
    assert toml_pins(path.read_text()) == {("x", "1.0.10")}
