"""Random scripts, read by the guard and run by bash with a harmless `git` that notes its calls."""

import os
import random
import shlex
import subprocess
from itertools import count

import pytest

from coordinatord.guard import programs
from coordinatord.guard.shell import UNKNOWN

from support.lab import write

SCRIPTS = int(os.environ.get("FUZZ_SCRIPTS", 250))
SPY = '#!/bin/sh\nprintf \'%s\\0\' "$PWD" "$@" > "$CALLS/$1"\n'
PROSE = ["git push", "git stash", "it's", '"', "\\", "$(git push)", "`git push`", "$HOME", "文章"]
PROSE += [*"#;&|()<>{}*~!\n\t ", "-EOF", "> out", "fi", "done", "<<X"]


class Scripts:
    """Writes scripts in which every `git` that is not just text runs exactly once."""

    def __init__(self, seed, root):
        self.random, self.root, self.numbers = random.Random(seed), root, count()

    def prose(self):
        return "".join(self.random.choices(PROSE, k=self.random.randint(0, 5)))

    def spelled(self, text):
        def escaped(special):
            return "".join(f"\\{c}" if c in special else c for c in text)

        forms = [shlex.quote(text), '"' + escaped('\\"$`') + '"', "$'" + escaped("\\'") + "'"]
        if text and "\n" not in text:
            forms += ["".join(f"\\{c}" for c in text)]
        if len(text) > 1 and self.random.random() < 0.2:
            cut = self.random.randrange(1, len(text))
            joint = self.random.choice(["", "\\\n"])
            return self.spelled(text[:cut]) + joint + self.spelled(text[cut:])
        return self.random.choice(forms)

    def git(self):
        words = ["git", f"call{next(self.numbers)}", self.prose(), self.prose()]
        wrapper = self.random.choice(["", "", "", "A=b ", "env A=b ", "command ", "nice -n 1 "])
        blank = self.random.choice([" ", "\t", " \\\n "])
        return wrapper + blank.join(map(self.spelled, words[: self.random.randint(2, 4)]))

    def output(self):
        return self.random.choice([">", " >>", " 2>", " &>", " >|"]) + f" out{next(self.numbers)}"

    def script(self, depth, documents=True):
        joints = self.random.choices(["; ", "\n", " && ", " &&\n", " # it's; git push\n"], k=2)
        parts = [self.command(depth, documents) for _ in range(self.random.randint(1, 3))]
        return "".join(a + b for a, b in zip(["", *joints], parts, strict=False))

    def command(self, depth, documents):
        def inner():
            return self.script(depth - 1, documents)

        def substituted():
            # Bash 5.2 garbles a here-document that shares a substitution with other commands.
            return self.script(depth - 1, documents=False)

        def apart():
            return f"( {inner()} )"

        def document():
            return f"\n{self.prose()}\ngit push\n"

        flat = [
            self.git,
            self.git,
            lambda: f"{self.git()} {self.output()}",
            lambda: f"cd {self.spelled(str(self.root / self.random.choice(['a', 'b c'])))}",
            lambda: f"echo {self.spelled(self.prose())} git push 2>&1",
            lambda: f'v={self.spelled(self.prose())}; {self.git()} "$v" "${{v}}x"',
            lambda: "[[ b > a && (git != push) ]] && (( (2) > 1 )) && list=(git\npush)",
        ]
        with_documents = [
            lambda: f"{{ cat <<'EOF' {self.output()} && {self.git()}{document()}EOF\n}}",
            lambda: f'{{ cat <<"A" <<-\\B; {self.git()}{document()}A{document()}\tB\n}}',
            lambda: f"echo \"$(cat <<'EOF'{document()}EOF\n)\"",
            lambda: f"{{ cat <<EOF\ngit push \\$(git push) ' \" $({self.git()})\nEOF\n}}",
        ]
        nested = [
            apart,
            lambda: f"{{ {inner()}; }} {self.output()}",
            lambda: f"{{ {inner()}; }} | {{ cat; {inner()}; }}",
            lambda: f"{{ {inner()} & wait; }}",
            lambda: f'echo "a $( {substituted()} ) b"',
            lambda: f'echo ${{unset:-"$( {substituted()} )"}} $(( 1 << 2 ))',
            lambda: f"cat <( {substituted()}; echo )",
            lambda: f"echo `git call{next(self.numbers)}`",
            lambda: f"if ! {apart()}; then :; elif {apart()}; then {apart()}; fi",
            lambda: f"for word in git; do {apart()}; done",
            lambda: f"while {apart()}\ndo break; done",
            lambda: f"case git in push) ;; (git|x) {apart()};; esac",
            lambda: f"{{ false || {apart()}; }}",
            lambda: f"bash -c {self.spelled(inner())}",
            lambda: f"( eval {self.spelled(inner())} )",
        ]
        return self.random.choice(flat + with_documents * documents + nested * (depth > 0))()


@pytest.mark.parametrize("seed", range(2))
def test_the_guard_sees_exactly_what_bash_runs_and_writes(tmp_path, seed):
    root = tmp_path.resolve()
    write(root, {"bin/git": SPY, "a/.keep": "", "b c/.keep": "", "calls/.keep": ""})
    env = {"PATH": f"{root}/bin:{os.defpath}", "HOME": str(root), "CALLS": str(root / "calls")}
    scripts = Scripts(seed, root)
    for _ in range(SCRIPTS):
        script = scripts.script(depth=2)
        done = subprocess.run(
            ["bash", "-c", script], cwd=root / "a", env=env, input=b"", capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b""), script
        calls, outputs = [*root.glob("calls/[!.]*")], [*root.glob("*/out*")]
        read = [*programs.commands(script, {"PWD": str(root / "a"), "HOME": str(root)})]
        seen = [[c.variables["PWD"], *c.words[1:]] for c in read if programs.program(c) == "git"]
        assert sorted(seen) == sorted(c.read_text().split("\0")[:-1] for c in calls), script
        written = {write.path for command in read for write in programs.writes(command)}
        assert written == {*map(str, outputs)}, script
        for file in calls + outputs:
            file.unlink()


def test_any_text_is_read_without_a_crash(tmp_path):
    scripts = Scripts(0, tmp_path)
    pieces = [*PROSE, UNKNOWN, "$", "${", "$((", "case ", "for ", "if ", "=(", "[[ ", "-", "\r"]
    pieces += [f";{name} " for name in ("tar", "find", "env", "sed -i", "cp", "popd", "python -m")]
    for _ in range(8 * SCRIPTS):
        text = list(scripts.script(depth=1))
        for _ in range(5):
            at = scripts.random.randrange(len(text) + 1)
            text[at : at + scripts.random.randrange(9)] = scripts.random.choice(pieces)
        for command in programs.commands("".join(text), {"PWD": "/here"}):
            assert all(w.path.startswith(("/", UNKNOWN)) for w in programs.writes(command))
