"""What the calls give back."""

from dataclasses import dataclass

from unpooled.arrays import Floats


@dataclass(frozen=True)
class SecureFit:
    """All but `opened` and `bytes_sent` is identical at every party.

    `residual` is how far the weights moved over the last tenth of the iterations, as a share of
    their length, to three decimals. It is 0 at the optimum, but can also be small in a run that
    crawls. It proves nothing; `gap_bound` does.
    """

    weights: Floats  # a line per weight vector, with the intercept last
    iterations: int
    objective: float
    gap_bound: float | None  # relative; for svm and svr
    residual: float
    opened: tuple[str, ...]  # every value that this party saw or showed in the clear
    bytes_sent: int


@dataclass(frozen=True)
class Estimate:
    """For one computing party with a core of its own."""

    seconds: float
    bytes: int
    messages: int  # sent; a link's delay is paid for most of them
