"""A seeded, stateful test: random agents, operator, settings and faults against a real daemon.

    seeds.py     turns a seed into a script, which is a list of steps
    script.py    plays a script
    actions/     what each step does
    project.py   the tiny project, its gates and its settings
    world.py     the scratch repository and its daemon
    record.py    what everyone did, meant and was told
    judge/       checks the promises against that record, and against the remote
    shrink.py    makes a failing script short

Every line that anyone writes holds a **mark** of its own, such as `w17`. The judge follows marks,
so it can tell whose work is where after any rename, rebase or squash.

Nothing here imports the product. It runs the documented commands, and reads their JSON.
"""
