"""Which conflicts in a text file are settled, and what the result is."""

import json
import tempfile
import tomllib
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinatord.git.commands import Git
from coordinatord.landing.candidates.resolve import MAX_BYTES, resolve
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement


def resolved(path, base, ours, theirs, is_revert=False):
    git = Git(Path(tempfile.gettempdir()))
    contents = (text.encode(errors="surrogateescape") for text in (base, ours, theirs))
    try:
        return anyio.run(resolve, git, path, *contents, is_revert).decode(errors="surrogateescape")
    except NeedsJudgement:
        return None


def inserted(path, frame, ours, theirs):
    """Resolve two insertions at the § in `frame`."""
    return resolved(path, *(frame.replace("§", text) for text in ("", ours, theirs)))


LOG = "# Changes\n\n## Unreleased\n\n§- Old.\n"
RELEASES = "# Changes\n\n§## 1.0\n\n### Fixed\n\n- Old.\n"
PYTHON = "def old():\n    return 0\n§"
STEPS = "steps:\n  - uses: old\n§"


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs"),
    [
        ("CHANGELOG.md", LOG, "- B.\n", "- A.\n"),
        ("CHANGELOG.md", LOG, "- B.\n  By Ann.\n", "- A.\n  By Ann.\n"),
        ("CHANGELOG.md", RELEASES, "## 3.0\n\n### Fixed\n\n- A.\n\n", "## 2.0\n\n### New\n\n"),
        ("a.md", "# T\n§", "\n## A\n\n```\nrun\n```\n", "\n## B\n\n```\nrun\n```\n"),
        ("a.rst", "T\n" + "=" * 61 + "\n\n§", "One.\n", "Two.\n"),
        ("a.py", PYTHON, "\n\ndef a():\n    return 1\n", "\n\ndef b():\n    return 1\n"),
        ("a.py", PYTHON, "\n\n@slow\ndef a():\n    x = 1\n", "\n\n@slow\ndef b():\n    x = 1\n"),
        ("a.py", "§@slow\ndef c(): ...\n", "@slow\ndef a(): ...\n\n", "@slow\ndef b(): ...\n\n"),
        ("a.py", PYTHON, "class A:\n    def f(): ...\n", "class B:\n    def f(): ...\n"),
        ("a.js", "x()\n§", "it('a', () => {\n  let n\n})\n", "it('b', () => {\n  let n\n})\n"),
        ("a.go", "package a\n§", "func (a *A) Run() {\n}\n", "func (b *B) Run() {\n}\n"),
        ("a.rs", "use a;\n§", "\n#[test]\nfn a() {\n}\n", "\n#[test]\nfn b() {\n}\n"),
        ("a.yml", STEPS, "  - uses: a\n    if: x\n", "  - uses: b\n    if: x\n"),
        ("a.ini", "[old]\n§", "[a]\nkey = 1\n", "[b]\nkey = 1\n"),
        ("a.xml", "<a>\n§</a>\n", '  <b id="1"/>\n', '  <b id="2"/>\n'),
        ("go.mod", "require (\n§)\n", "\ta.test/a v1.0.0\n", "\ta.test/b v1.0.0\n"),
        ("latin1.txt", "caf\udce9\n§", "\udce0\n", "b\x0cc\n"),
    ],
)
def test_both_insertions_are_kept_whole_with_ours_first(path, frame, ours, theirs):
    assert inserted(path, frame, ours, theirs) == frame.replace("§", ours + theirs)


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs", "both"),
    [
        ("a.py", "§x = 1\n", "import a\nimport b\n", "import b\nimport c\n",
         "import a\nimport b\nimport c\n"),
        ("a.go", "import (\n§)\n", '\t"fmt"\n\t"io"\n', '\t"fmt"\n\t"os"\n',
         '\t"fmt"\n\t"io"\n\t"os"\n'),
        ("CHANGELOG.md", LOG, "- A.\n- B.\n", "- A.\n- C.\n", "- A.\n- B.\n- C.\n"),
        ("CHANGELOG.md", RELEASES, "## 2.0\n\n- A.\n\n", "## 2.0\n\n- B.\n\n",
         "## 2.0\n\n- A.\n- B.\n\n"),
        ("CHANGELOG.md", RELEASES, "## 2\n\n### New\n\n- A.\n\n", "## 2\n\n### Gone\n\n- B.\n\n",
         "## 2\n\n### New\n\n- A.\n\n### Gone\n\n- B.\n\n"),
        ("CHANGES.rst", "§V 1\n---\n", "V 2\n---\n\nSoon\n\n- A\n\n", "V 2\n---\n\nSoon\n\n- B\n\n",
         "V 2\n---\n\nSoon\n\n- A\n- B\n\n"),
    ],
)  # fmt: skip
def test_a_shared_import_entry_or_heading_appears_once(path, frame, ours, theirs, both):
    assert inserted(path, frame, ours, theirs) == frame.replace("§", both)


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs"),
    [
        ("a.py", PYTHON, "def f():\n    return 1\n", "async def f():\n    return 2\n"),
        ("a.py", PYTHON, "LIMIT = 1\n", "LIMIT: int = 2\n"),
        ("a.py", PYTHON, "from a import x\n", "from b import x\n"),
        ("a.py", "D = {\n§}\n", "    'k': 1,\n", '    "k": 2,\n'),
        ("a.py", "f(\n§)\n", "    k=1,\n", "    k=2,\n"),
        ("a.ts", "x()\n§", "export const a = 1\n", "function a() {}\n"),
        ("a.ts", "§x()\n", "import { a, b } from 'm'\n", "import { b, c } from 'm'\n"),
        ("a.js", "x()\n§", "it('works', () => a)\n", 'it("works", () => b)\n'),
        ("a.js", "class A {\n§}\n", "  run(a) {\n  }\n", "  run(b) {\n  }\n"),
        ("a.go", "package a\n§", "func (a *A) Run() {}\n", "func (b A) Run(n int) {}\n"),
        ("a.rs", "use a;\n§", "pub fn a() {}\n", "fn a(n: u8) {}\n"),
        ("A.java", "class A {\n§}\n", "  int size() { return 1; }\n", "  long size() {}\n"),
        ("a.c", "int x;\n§", "#define N 1\n", "#define N 2\n"),
        ("a.sh", "set -e\n§", "export PORT=1\n", "PORT=2\n"),
        ("Makefile", "all:\n§", "lint:\n\ta\n", "lint:\n\tb\n"),
        ("a.yml", "env:\n  A: 1\n§", "  B: 1\n", "  B: 2\n"),
        ("a.yml", STEPS, "    if: a\n", "    if: b\n"),
        ("a.ini", "[a]\n§", "key = 1\n", "key: 2\n"),
        ("a.xml", "<a>\n§</a>\n", '<b id="1">x</b>\n', '<b id="1">y</b>\n'),
        ("a.md", "Text\n\n§", "[Docs]: /a\n", "[docs]: /b\n"),
        ("a.md", "# T\n§", "## Use\n\nOne way.\n", "## Use\n\nAnother.\n"),
        ("CHANGELOG.md", RELEASES, "## 2.0 (May)\n\n- A.\n\n", "## 2.0 (June)\n\n- B.\n\n"),
        ("requirements.txt", "a\n§", "My_Lib==1\n", "my-lib>=2\n"),
        ("go.mod", "require (\n§)\n", "\ta.test/a v1.0.0\n", "\ta.test/a v1.1.0\n"),
        ("a.json", '{\n§  "z": 0\n}\n', '  "k": 1,\n', '  "k": 2,\n'),
        ("a.json", "[\n§  0\n]\n", '  {"id": 1, "a": 1},\n', '  {"id": 1, "a": 2},\n'),
        ("a.toml", "[a]\n§", "k = 1\n", '"k" = 2\n'),
        ("a.toml", "[a]\n§", "[b]\nx = 1\n", "[b]\ny = 1\n"),
        ("a.toml", "needs = [§]\n", '"lib>=1"', '"Lib<1"'),
    ],
)
def test_two_definitions_of_one_name_are_a_conflict(path, frame, ours, theirs):
    assert inserted(path, frame, ours, theirs) is None


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs"),
    [
        ("a.py", PYTHON, "\n\ndef new():\n    pass\n", "    cleanup()\n"),
        ("CHANGELOG.md", LOG, "## 2.0\n\n", "- Not in that release.\n"),
        ("a.ini", "[a]\n§", "[b]\n", "key = 1\n"),
        ("a.py", PYTHON, "start()\na()\n", "start()\nb()\n"),
        ("list.txt", "old\n§", "a\nb\n", "c\nb\n"),
        ("a.py", "if a:\n    pass\n§", "else:\n    b()\n", "elif c:\n    d()\n"),
        ("a.xml", "<!-- Empty -->\n§", "<a/>\n", "<b/>\n"),
        ("a.toml", "[a]\n§", "b = 1\n", "b.c = 2\n"),
        ("a.bin", "\0\n§", "a\n", "b\n"),
        ("huge.txt", "x" * MAX_BYTES + "\n§", "a\n", "b\n"),
    ],
    ids=lambda value: value[:20],
)
def test_insertions_that_would_not_keep_their_meaning_are_a_conflict(path, frame, ours, theirs):
    assert inserted(path, frame, ours, theirs) is None


@pytest.mark.parametrize(
    "versions",
    [
        ("a.txt", "a\nb\n", "a\nB\n", "a\nb\nc\n"),
        ("a.txt", "a\nb\n", "a\n", "a\nb\nc\n"),
        ("a.txt", "a\n1\n2\n3\nz\n", "a\nx\n1\n2\n3\nY\n", "a\ny\n1\n2\n3\nZ\n"),
        ("a.json", '{\n"a": 1\n}\n', '{\n"a": 2\n}\n', '{\n"a": 1,\n"b": 1\n}\n'),
        ("a.toml", "a = [1, 2]\n", "a = [1]\n", "a = [1, 2, 3]\n"),
    ],
)
def test_a_conflict_with_an_edited_or_deleted_line_is_left(versions):
    assert resolved(*versions) is None


@pytest.mark.parametrize(
    ("path", "frame", "lines"),
    [
        ("a.rs", "mod a;\n§mod z;\n", ["pub mod b;", "mod c;", "pub(crate) mod d;"]),
        ("a.rs", "§\nfn a() {}\n", ["use crate::z::A;", "use anyhow::B;", "use std::io;"]),
        ("a.go", "import (\n§)\n", ['\t"bytes"', '\tz "fmt"', '\t_ "os" // Why']),
        ("go.mod", "require (\n§)\n", ["\ta.test/Z v1.0.0", "\ta.test/a v2.0.0", "\tb.test v1"]),
        ("a.py", "§x = 1\n", ["from __future__ import annotations", "import z", "from a import b"]),
        ("a.py", "§x = 1\n", ["import a", 'import b  # For "z"', "import c  # It's Al's"]),
        ("a.py", "from m import (\n§    z,\n)\n", ["    MAX,", "    Box,", "    add as b,  # Why"]),
        ("a.rs", "§\nfn a() {}\n", ["use a::A;", 'use b::B; // For "z"', "use c::C;"]),
        ("a.ts", "§x()\n", ["import z from 'a'", "import { y } from 'b'", "import x from 'c'"]),
    ],
)
def test_imports_are_merged_in_the_order_that_formatters_want(path, frame, lines):
    first, second, third = (f"{line}\n" for line in lines)
    in_order = frame.replace("§", first + second + third)
    assert inserted(path, frame, first + third, second) == in_order
    assert inserted(path, frame, second, first + third) == in_order


def test_each_sides_imports_stay_in_their_own_order():
    both = inserted("a.py", "§x = 1\n", "import z\nimport a\n", "import m\n")
    assert both == "import m\nimport z\nimport a\nx = 1\n"
    both = inserted("a.py", "§x = 1\n", "import a\nimport z\n", "import z\nimport m\n")
    assert both == "import a\nimport z\nimport m\nx = 1\n"


def test_imports_of_different_blocks_are_not_sorted_together():
    both = inserted("a.py", "if x:\n    import a\n§y = 1\n", "    import z\n", "import b\n")
    assert both == "if x:\n    import a\n    import z\nimport b\ny = 1\n"


def test_a_revert_does_not_take_the_same_line_out_of_a_later_function():
    start = "def f():\n    a()\n"
    later = f"{start}    log(1)\n\ndef g():\n    b()\n    log()\n"
    assert resolved("a.py", f"{start}    log()\n", later, start, is_revert=True) is None


@pytest.mark.parametrize(
    ("path", "frame", "above", "landed", "below", "is_settled"),
    [
        ("CHANGELOG.md", LOG, "- Not - A.\n", "- A.\n", "- C.\n", True),
        ("a.toml", "[d]\n§", "", "b = 1\n", "c = 1\n", True),
        ("a.py", PYTHON, "", "\n\ndef a():\n    x()\n", "\n\ndef b():\n    y()\n", True),
        ("a.py", PYTHON, "", "\n\ndef a():\n    x()\n", "    y()\n", False),
        ("a.py", "§def z(): ...\n", "@slow\n", "def a(): ...\n", "", False),
        ("a.c", "if (z) f();\n§", "", "if (a) g();\n", "else h();\n", False),
        ("a.toml", "[d]\n§", "", "[e]\nb = 1\n", "c = 1\n", False),
        ("CHANGELOG.md", RELEASES, "", "## 2.0\n\n- A.\n", "- B.\n", False),
    ],
)
def test_a_revert_leaves_what_was_added_next_to_its_lines_unless_that_needs_them(
    path, frame, above, landed, below, is_settled
):
    versions = [frame.replace("§", text) for text in (landed, above + landed + below, "")]
    expected = frame.replace("§", above + below) if is_settled else None
    assert resolved(path, *versions, is_revert=True) == expected
    assert resolved(path, *versions) is None


def test_a_name_is_found_twice_also_outside_the_conflict():
    base = "import a\nb()\nc()\nd()\n"
    assert resolved("a.py", base, f"N = 1\n{base}x()\n", f"{base}N = 2\n") is None


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs", "both"),
    [
        ("a.json", '{\n\t"a": 1§\n}', ',\n\t"c": 3', ',\n\t"b": 2', ',\n\t"b": 2,\n\t"c": 3'),
        ("a.json", '{"z": 1§}', ', "c": 3', ', "b": 2', ', "c": 3, "b": 2'),
        ("a.json", '{"x": {§}}', '\n  "b": 1\n', '\n  "a": 1\n', '\n  "a": 1,\n  "b": 1\n'),
        ("a.json", '[§"z"]', '"b", "c", ', '"a", "c", ', '"a", "b", "c", '),
        ("a.json", '[\n  {"n": 0}§\n]', ',\n  {\n    "n": 2\n  }', ',\n  {\n    "n": 1\n  }',
         ',\n  {\n    "n": 2\n  },\n  {\n    "n": 1\n  }'),
        ("a.json", '// C\n{\n"a": 1,\n§}', '"c": 1, // X\n', '"b": 1,\n',
         '"b": 1,\n"c": 1, // X\n'),
        ("a.toml", "[d]\na = 1\n§\n[e]\n", "c = 1 # C\n", "b = 1\n", "b = 1\nc = 1 # C\n"),
        ("a.toml", "§z = 1\n", "c = 1\n", "# B\nb = 1\n", "# B\nb = 1\nc = 1\n"),
        ("a.toml", "a = 1\n\n# Group\n§z = 1\n", "c = 1\n", "b = 1\n", "b = 1\nc = 1\n"),
        ("a.toml", 'd = ["a"§]\n', ', "c>1"', ', "b"', ', "b", "c>1"'),
        ("a.toml", 'd = [\r\n  "a",\r\n  "aa",\r\n§]\r\n', '  "c",\r\n', '  "b",\r\n',
         '  "b",\r\n  "c",\r\n'),
        ("a.toml", "[[t]]\nn = 0\n§", "\n[[t]]\nn = 2\n", "\n[[t]]\nn = 1\n",
         "\n[[t]]\nn = 2\n\n[[t]]\nn = 1\n"),
        ("a.toml", "[a]\nx = 1\n§", "\n[b]\ny = 1\n", "z = 1\n", "z = 1\n\n[b]\ny = 1\n"),
    ],
)  # fmt: skip
def test_json_and_toml_keep_their_layout_and_order(path, frame, ours, theirs, both):
    assert inserted(path, frame, ours, theirs) == frame.replace("§", both)


def test_both_sides_may_give_a_package_its_first_dependency():
    def manifest(key, **values):
        return json.dumps({"name": "app"} | ({key: values} if values else {}), indent=2)

    def merged(key, ours, theirs):
        sides = manifest(key, **ours), manifest(key, **theirs)
        return resolved("package.json", manifest(key), *sides)

    both = manifest("devDependencies", a="1", b="1")
    assert merged("devDependencies", {"b": "1"}, {"a": "1"}) == both
    assert merged("dependencies", {"b": "1"}, {"b": "2"}) is None
    assert merged("server", {"b": "1"}, {"a": "1"}) is None


def test_an_edit_elsewhere_in_the_file_is_kept():
    def manifest(version, *names):
        needs = dict.fromkeys(names, "1")
        return json.dumps({"version": version, "private": True, "needs": needs}, indent=2)

    versions = manifest(1, "a"), manifest(1, "a", "c"), manifest(2, "a", "b")
    assert resolved("package.json", *versions) == manifest(2, "a", "b", "c")


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(*[st.sampled_from(["", "{}\n", "\n{}\n", "{0}\n{0}+\n\n"])] * 2), max_size=5
    ),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
)
def test_insertions_anywhere_lose_and_repeat_nothing(gaps, newline, bom, ends_line):
    def version(*sides):
        text = "".join(
            f"old{n}\n" + "".join(gap[side].format(f"new{n}side{side}") for side in sides)
            for n, gap in enumerate(gaps)
        )
        return bom + (text if ends_line else text.removesuffix("\n")).replace("\n", newline)

    if not ends_line and gaps:
        gaps[-1] = tuple(each.replace("\n\n", "\n") for each in gaps[-1])
    assert resolved("list.txt", version(), version(0), version(1)) == version(0, 1)


@settings(max_examples=100)
@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=3), st.sampled_from("BOT"), max_size=8),
    st.sampled_from([None, 2, "\t"]),
)
def test_additions_to_sorted_data_give_the_sorted_whole(owners, indent):
    # A shorter list might be in order only by chance.
    owners |= dict.fromkeys(("a", "mm", "zz"), "B")

    def as_json(sides):
        keys = sorted(key for key in owners if owners[key] in sides)
        return json.dumps({"map": dict.fromkeys(keys, "a,]"), "list": keys}, indent=indent)

    def as_toml(sides):
        keys = sorted(key for key in owners if owners[key] in sides)
        text = f"list = {keys}\n\n[map]\n" + "".join(f"{key} = '#'\n" for key in keys)
        assert tomllib.loads(text)["list"] == keys
        return text

    for path, write in (("a.json", as_json), ("a.toml", as_toml)):
        assert resolved(path, write("B"), write("BO"), write("BT")) == write("BOT")


@pytest.mark.parametrize(
    ("path", "frame", "ours", "theirs"),
    [
        ("a.sh", "set -e\n§", 'cd "a"\nmake\ncd ".."\n', 'cd "b"\ntrue\ncd ".."\n'),
        ("a.py", "§def admin(): ...\n", "@login_required\n", "def health(): ...\n"),
        ("a.py", "if x:\n    a()\n§", "if y:\n    b()\n", "else:\n    c()\n"),
        ("a.py", 'x = [\n    "a",\n§]\n', '    "b"\n', '    "c"\n'),
        ("a.py", "class E(Enum):\n    A = 1\n§", "    B = 2\n", "    C = 2\n"),
        ("a.py", "def f():\n    a()\n§", "    return 1\n", "    b()\n"),
        ("a.js", "§a()\n", "// eslint-disable-next-line\n", "b()\n"),
        ("a.js", "a()\n§", "const { x } = require('p')\n", "const { x, y } = require('p')\n"),
        ("a.proto", "message M {\n§}\n", "  int32 b = 2;\n", "  int32 c = 2;\n"),
        ("a.yml", "a: 1\nb:\n§", "  - p\n", "  q: 1\n"),
        ("a.toml", 'x = ["-q"§]\n', ', "-p", "no:a"', ', "-p", "no:b"'),
        ("a.json", "[1§]\n", ", 0, 5", ", 0, 7"),
    ],
)
def test_insertions_that_would_lose_or_change_a_part_are_a_conflict(path, frame, ours, theirs):
    assert inserted(path, frame, ours, theirs) is None


def test_the_arguments_of_a_command_are_never_sorted():
    merged = inserted("a.toml", "x = [§]\n", '"--cov", "src"', '"--maxfail", "3"')
    assert tomllib.loads(merged)["x"] == ["--cov", "src", "--maxfail", "3"]
