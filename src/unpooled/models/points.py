"""Counts and the points of a survival curve, set out for reading."""

from unpooled.evidence import CurvePoint

POINT_HEADS = ("at risk", "survival", "95% interval")


def point_cells(own: CurvePoint) -> list[object]:
    """Set out a point for reading, with more decimals where its interval is narrow."""
    places = 3 if own.high - own.low > 0.01 else 4 if own.high - own.low > 0.001 else 5
    survival, low, high = (f"{value:.{places}f}" for value in (own.survival, own.low, own.high))
    return [f"{own.time:,.10g}", own.at_risk, survival, f"{low} to {high}"]


def count_in_words(count: int, is_rounded: bool) -> str:
    """Write a count that the disclosure check may have rounded."""
    if not is_rounded:
        return f"{count:,}"
    return f"about {count:,}" if count else "none or a few"
