"""Rounding sizes up: to whole tiles, and to the few capacities for which programs are compiled."""


def ceil_div(size: int, unit: int) -> int:
    """How many units cover `size`."""
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `size`."""
    return ceil_div(size, unit) * unit


def next_power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << (max(size, 1) - 1).bit_length()


def capacity_for(size: int, bits: int = 3) -> int:
    """The next size with at most so many significant bits. With three, that is under a quarter more.

    There are few such sizes, so data of a new size seldom needs a new program.
    """
    return round_up(size, 1 << max(0, size.bit_length() - bits))
