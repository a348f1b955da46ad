"""The daemon with two planted bugs, to show that the audit can fail."""

import itertools

from coordinatord.cli import main
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.planner.terms import Verdict
from coordinatord.tickets.allocator import Desk

# It trusts every tree once any has passed, and gives placeholders numbers that are reserved.
Gates.remembered_pass = lambda self, *_: Verdict() if self._runs.count(result="passed") else None
Desk.offers = lambda self, name, ledger: itertools.count(ledger.next[name])
Desk.holder = lambda self, number: None
Desk.mark_landed = lambda self, landing, task: None
main()
