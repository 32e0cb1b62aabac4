"""What the results gave away with the study's own `min_count`, beside the other setting.

A study that runs the disclosure check is also tried without it, and one that switches it off is
also tried with it. So the advice on `--min-count` has been measured.
"""

from dataclasses import dataclass, field

from unpooled.audit.results.claims import Mark
from unpooled.audit.results.tally import Tally
from unpooled.study.base import Study
from unpooled.text import listed


@dataclass
class Results:
    tallies: list[Tally] = field(default_factory=list)
    refusal: str = ""  # why the disclosure check refused the analysis, if it did
    compared: "Results | None" = None  # under mpc
    min_count: int = 1

    @property
    def leaking(self) -> list[Tally]:
        return [tally for tally in self.tallies if tally.leaks]

    @property
    def certain(self) -> list[tuple[Tally, Mark]]:
        """All that was recovered for certain, without the best guesses."""
        sure = [tally for tally in self.leaking if not tally.recovery.guesses]
        return [(tally, mark) for tally in sure for mark in tally.marks if mark.right]

    def total(self, unit: str) -> int:
        return len({mark.key for tally, mark in self.certain if tally.recovery.unit == unit})

    def advice(self, study: Study) -> str:
        """Say how to stop what leaks. The text is empty if nothing does."""
        remaining, said = self.leaking, []
        if remaining and not study.privacy.uses_engine:
            said.append(
                "Only mpc runs the disclosure check on the results. Audit the study there to see "
                "what they still give away."
            )
            remaining = []
        elif (checked := self.compared) and checked.min_count > 1 and remaining:
            still = {tally.recovery.name for tally in checked.leaking}
            if stopped := [
                own.recovery.title for own in remaining if own.recovery.name not in still
            ]:
                effect = "refuses the analysis" if checked.refusal else f"stops {listed(stopped)}"
                said.append(f"Leave --min-count at {checked.min_count}: the check then {effect}.")
            remaining = checked.leaking
        elif self.compared and self.compared.min_count == 1 and self.compared.leaking:
            own = {tally.recovery.name for tally in remaining}
            titles = [t.recovery.title for t in self.compared.leaking if t.recovery.name not in own]
            said += [f"Keep the disclosure check on: it stops {listed(titles)}."] * bool(titles)
        for cure in dict.fromkeys(tally.recovery.cure for tally in remaining):
            titles = [own.recovery.title for own in remaining if own.recovery.cure == cure]
            said.append(f"The check does not stop {listed(titles)}. {cure}")
        return " ".join(said)
