"""A `command` writer that runs a script for each task, and the plans that use it."""

from support.judges import config
from support.lab import write

# Keeps its brief, then runs the task's own script with $n as the number of this call.
WRITER = """\
t=$COORDINATORD_TASK; s=$SWITCHES
cat >> "$s/$t.prompts"; printf '\\0' >> "$s/$t.prompts"
echo "$t" >> "$s/calls"; n=$(grep -cx "$t" "$s/calls")
save() { git add -A && git commit -qm "Work on $t"; }
await() { until test -e "$s/$1"; do sleep 0.02; done; }
hang() { echo $$ > "$s/pid.new"; mv "$s/pid.new" "$s/pid"; sleep 300; }
. "$s/$t.sh"
"""
AGENT = """[agents.w]\nclient = "command"\ncommand = 'sh "$SWITCHES/writer"'\n"""
PLAIN = 'echo "$t" > "$t.txt"; save'


def prepare(lab, tasks, *tables, head="", **roles):
    """Each task is its writer's script, or that and its keys in the plan."""
    text = head
    for name, task in tasks.items():
        script, keys = (task, "") if isinstance(task, str) else task
        write(lab.switches, {f"{name}.sh": script})
        text += f'\n[[task]]\nname = "{name}"\nspec = "Write {name}"\ndone_when = "It is"\n{keys}\n'
    write(lab.root, {"plan.toml": text, "switches/writer": WRITER})
    if not lab.repo.exists():
        lab.create(config=config(AGENT, *tables, writer="w", **roles)).serve()


def run(lab, *options):
    answer = lab.operator("run", "../plan.toml", *options)
    return answer, {row["name"]: row for row in answer.get("tasks", ())}


def calls(lab):
    return (lab.switches / "calls").read_text().split()
