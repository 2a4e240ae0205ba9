"""Which bytes may follow which in UTF-8, as an automaton: table 3-7 of the Unicode standard.

State 0 is between two characters. States 1 to 3 lack that many bytes. The rest follow a first byte after which only
some second bytes are valid, as the others would spell a character too long, a surrogate, or one past U+10FFFF.
"""

STATES = 8
FORBIDDEN = -1

# From a state, the first and the last of a range of bytes, and the state that they lead to.
_STEPS = (
    (0, 0x00, 0x7F, 0),
    (0, 0xC2, 0xDF, 1),
    (0, 0xE0, 0xE0, 4),
    (0, 0xE1, 0xEC, 2),
    (0, 0xED, 0xED, 5),
    (0, 0xEE, 0xEF, 2),
    (0, 0xF0, 0xF0, 6),
    (0, 0xF1, 0xF3, 3),
    (0, 0xF4, 0xF4, 7),
    (1, 0x80, 0xBF, 0),
    (2, 0x80, 0xBF, 1),
    (3, 0x80, 0xBF, 2),
    (4, 0xA0, 0xBF, 1),
    (5, 0x80, 0x9F, 1),
    (6, 0x90, 0xBF, 2),
    (7, 0x80, 0x8F, 2),
)
_NEXT = {(state, byte): after for state, first, last, after in _STEPS for byte in range(first, last + 1)}
_AFTER_ASCII = [0] + [FORBIDDEN] * (STATES - 1)


def states_after(data: bytes) -> list[int]:
    """For each state, the one that these bytes lead to, or FORBIDDEN."""
    if data.isascii():  # as most tokens are
        return _AFTER_ASCII
    return [_walk(state, data) for state in range(STATES)]


def _walk(state: int, data: bytes) -> int:
    for byte in data:
        state = _NEXT.get((state, byte), FORBIDDEN)
        if state == FORBIDDEN:
            break
    return state
