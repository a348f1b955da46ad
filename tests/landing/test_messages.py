"""Which line of a failed command's output is quoted."""

import pytest

from coordinatord.landing.messages import main_complaint

FORMATTER = """\
Found 0 warnings and 0 errors.
Finished in 9ms on 3 files with 93 rules using 2 threads.
src/merge.ts (0ms)
Format issues found in above 1 files. Run without `--check` to fix.
Finished in 101ms on 8 files using 2 threads.
 ELIFECYCLE  Command failed with exit code 1.
"""


@pytest.mark.parametrize(
    ("output", "start"),
    [
        (FORMATTER, "Format issues"),
        ("Jest: coverage threshold for lines (100%) not met: 98%\nRan all test suites.\n", "Jest"),
        (
            "CommandError: Conflicting migrations detected.\nTo fix them run a merge.\n",
            "CommandError",
        ),
        ("  /data/shop-25a4/coord-slot-0/lib/main.js:4:2: Extra semicolon.\n", "lib/main.js:4:2"),
    ],
)
def test_the_line_that_names_the_fault_is_quoted(output, start):
    assert main_complaint(output).startswith(start)
