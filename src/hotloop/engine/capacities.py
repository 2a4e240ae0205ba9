"""Sizes for which programs are compiled. There are few, so that data of a new size seldom needs a new one."""


def rounded_up(size: int, bits: int = 3) -> int:
    """The next size with at most so many significant bits. With three, that is under a quarter more."""
    unit = 1 << max(0, size.bit_length() - bits)
    return -(-size // unit) * unit


def power_of_two(size: int) -> int:
    return rounded_up(max(1, size), bits=1)
