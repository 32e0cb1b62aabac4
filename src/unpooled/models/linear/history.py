"""How much of its past an optimiser keeps."""

# A round costs far more than arithmetic, so the memory is long, up to this many stored numbers.
_STORED_NUMBERS = 20_000_000
_MOST_PAIRS = 200
_FEWEST_PAIRS = 5


def memory_length(size: int) -> int:
    """Return how many pairs of vectors of this size are worth their memory."""
    return max(_FEWEST_PAIRS, min(_MOST_PAIRS, _STORED_NUMBERS // (2 * size)))
