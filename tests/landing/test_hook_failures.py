"""A pre-commit hook that checks the whole tree, and so can meet another submission's fault."""

from coordinatord.landing.messages import main_complaint

from support.lab import article, eventually


def test_a_hook_that_fails_for_a_submission_ahead_is_not_a_flake(lab):
    hook = "git branch --show-current | grep -q sloppy || test ! -e bad"
    lab.create().hook("pre-commit", hook, lab.repo / ".git")
    lab.serve().operator("pause")
    sloppy = lab.submit(lab.task("sloppy", {"bad": "x"}))
    numbered = lab.submit(lab.task("numbered", article("ants")))
    eventually(lambda: lab.entries("suspected"))
    lab.operator("resume")
    assert (lab.wait(sloppy)["state"], lab.wait(numbered)["state"]) == ("rejected", "landed")
    assert not lab.entries("flake")


def test_a_failed_hook_is_named_without_its_row_of_dots():
    output = f"uv-lock{'.' * 60}Passed\nFormat the code{'.' * 50}Failed\n- hook id: format"
    assert main_complaint(output) == "Format the code: Failed"
