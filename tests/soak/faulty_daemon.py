"""The daemon with two planted bugs, to show that the audit can fail."""

import itertools

from coordinatord.cli import main
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.verdicts import Verdict
from coordinatord.tickets.allocator import TicketAllocator

# It trusts every tree once any has passed, and gives placeholders numbers that are reserved.
Gates.remembered_pass = lambda self, *_: Verdict() if self._history._record.run_seconds else None
TicketAllocator.offers = lambda self, name, ledger: itertools.count(ledger.next[name])
TicketAllocator.holder = lambda self, number: None
TicketAllocator.mark_landed = lambda self, landing, task: None
main()
