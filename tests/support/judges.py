"""`command` reviewers and advisors that keep their prompts, and answer as the test says."""

import json

from support.lab import CONFIG, write

PASS = {"verdict": "pass", "findings": []}


def finding(severity="major", file="a.txt", line=1, text="It is wrong."):
    return {"severity": severity, "file": file, "line": line, "text": text}


def failing(*findings):
    return {"verdict": "fail", "findings": list(findings or [finding()])}


def judge(lab, name, answer=PASS, **settings):
    """Return its [agents] table. An answer that is text is a script to run."""
    answers(lab, name, answer)
    command = (
        f'cd "$SWITCHES" && cat > .{name}.$$ && cat .{name}.$$ >> {name}.prompts'
        f" && printf '\\0' >> {name}.prompts && sh {name}.sh < .{name}.$$"
    )
    pairs = {"client": "command", "command": command} | settings
    return f"[agents.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in pairs.items())


def answers(lab, name, answer):
    write(lab.switches, {f"{name}.sh": answer if isinstance(answer, str) else printing(answer)})


def printing(answer):
    return f"cat <<'END'\n{json.dumps(answer)}\nEND\n"


def prompts(lab, name):
    kept = lab.switches / f"{name}.prompts"
    return kept.read_text().split("\0")[:-1] if kept.exists() else []


def config(*tables, review="tries = 1", **roles):
    cast = "".join(f"{role} = {json.dumps(names)}\n" for role, names in roles.items())
    return f"{CONFIG}{''.join(tables)}[roles]\n{cast}[review]\n{review}\n"
