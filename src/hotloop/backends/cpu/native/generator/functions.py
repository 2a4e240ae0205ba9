"""Functions of registers, which every kernel may use. They work lane by lane, and call no library.

Each is within a few units in the last place of fp32, and gives NaN for NaN. `exp` gives zero where its result would be
below 2e-38: smaller numbers are subnormal, and slow down every product that reads them.
"""

import math
from collections.abc import Sequence

from hotloop.backends.cpu.native.generator.code import Operand, Register, Type

_LOG_2_HIGH = 0.693359375  # has so few bits that its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_FRACTION_BITS = 23
_EXPONENT_BIAS = 127
# A fit of erf(x) / x as a fraction of two polynomials in x², within 2e-8 as far as where erf rounds to 1.
_ERF_ABOVE = (1.12837915, 0.190408171, 0.052748896, 0.00376567847, 0.000284882006, 2.05004428e-06)
_ERF_BELOW = (1.0, 0.502077589, 0.114109769, 0.0149693379, 0.00116254675, 3.80912376e-05)
_ERF_IS_ONE = 3.92


def select(condition: Register, a: Operand, b: Operand) -> Register:
    """`a` where the condition holds, and `b` elsewhere. Two Python numbers are taken as reals."""
    code = condition.code
    a, b = code.alike(a if isinstance(b, Register) else code.register(a, Type.REAL), b)
    lanes = max(condition.lanes, a.lanes)
    return code.result(f"select {condition}, {a.spread(lanes)}, {b.spread(lanes)}", a.type, lanes)


def at_least(x: Register, least: Operand) -> Register:
    """In one instruction. A NaN in `x` stays, and one in `least` is passed over."""
    return select(x < least, least, x)


def at_most(x: Register, most: Operand) -> Register:
    return select(x > most, most, x)


def maximum(a: Register, b: Register) -> Register:
    """NaN if either is."""
    return select(b.differs(b), b, at_least(a, b))


def minimum(a: Register, b: Register) -> Register:
    return select(b.differs(b), b, at_most(a, b))


def absolute(x: Register) -> Register:
    return x.code.intrinsic("fabs", x)


def sqrt(x: Register) -> Register:
    return x.code.intrinsic("sqrt", x)


def multiply_add(a: Register, b: Operand, c: Operand) -> Register:
    """`a * b + c`, rounded once if the processor can."""
    return a.code.intrinsic("fmuladd", a, b, c)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The coefficients begin with the constant."""
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total


def _nearest(x: Register, scale: float) -> tuple[Register, Register]:
    """The whole number nearest to `x * scale`: as a real, and in the low bits of an integer.

    Adding a number so large that it has no bits for a fraction does the rounding.
    """
    large, integer = (1.5 * 2**_FRACTION_BITS, Type.INT) if x.type is Type.REAL else (1.5 * 2**52, Type.WORD)
    shifted = multiply_add(x, scale, large)
    return shifted - large, shifted.bits_as(integer)


def _powers_of_two(x: Register) -> tuple[Register, Register]:
    """`exp(x)` as `2 * half * exp(rest)`, where `half` is a power of two or zero, and `rest` is within ±0.35."""
    x = at_most(at_least(x, -87.5), 89)  # they give zero and infinity
    exponent, bits = _nearest(x, 1 / math.log(2))
    rest = multiply_add(exponent, -_LOG_2_LOW, multiply_add(exponent, -_LOG_2_HIGH, x))
    return ((bits + (_EXPONENT_BIAS - 1)) << _FRACTION_BITS).bits_as(Type.REAL), rest


def exp(x: Register) -> Register:
    half, rest = _powers_of_two(x)
    return half * polynomial(rest, [2 / math.factorial(n) for n in range(7)])


def expm1(x: Register) -> Register:
    half, rest = _powers_of_two(x)
    small = rest * polynomial(rest, [1 / math.factorial(n) for n in range(1, 8)])
    return 2 * multiply_add(half, small, half - 0.5)


def _log1p(x: Register, terms: int) -> Register:
    """By the series of `2 artanh(x / (2 + x))`, which needs more terms the further `x` is from 0."""
    ratio = x / (2 + x)
    return ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])


def log(x: Register) -> Register:
    """`x` is a power of two times a number from 0.71 to 1.41, and both are read off its bits."""
    is_subnormal = x < 2.0**-126
    bits = select(is_subnormal, x * 2.0**_FRACTION_BITS, x).bits_as(Type.INT)
    least = x.code.register(math.sqrt(0.5), Type.REAL).bits_as(Type.INT)
    exponent_bits = (bits - least) & -(1 << _FRACTION_BITS)
    exponent = exponent_bits.to(Type.REAL) * 2.0**-_FRACTION_BITS - select(is_subnormal, _FRACTION_BITS, 0)
    of_fraction = _log1p((bits - exponent_bits).bits_as(Type.REAL) - 1, terms=5)
    result = multiply_add(exponent, _LOG_2_HIGH, multiply_add(exponent, _LOG_2_LOW, of_fraction))
    return select(x > 0, select(x < math.inf, result, x), select(x.equals(0), -math.inf, math.nan))


def sigmoid(x: Register) -> Register:
    return 1 / (1 + exp(-x))


def softplus(x: Register) -> Register:
    return at_least(x, 0) + _log1p(exp(-absolute(x)), terms=8)


def tanh(x: Register) -> Register:
    decay = expm1(-2 * absolute(x))
    return x.code.intrinsic("copysign", decay / (decay + 2), x)


def erf(x: Register) -> Register:
    size, square = absolute(x), x * x
    fraction = size * polynomial(square, _ERF_ABOVE) / polynomial(square, _ERF_BELOW)
    return x.code.intrinsic("copysign", select(size > _ERF_IS_ONE, 1, at_most(fraction, 1)), x)


def _sine_of_half_turns(x: Register) -> Register:
    """`sin(pi x)`, of a double. Whole half turns drop out in that type, so a large angle keeps its digits."""
    whole, bits = _nearest(x, 1)
    rest = at_most(at_least((x - whole).to(Type.REAL), -0.5), 0.5)
    series = [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(6)]
    sine = rest * polynomial(rest * rest, series)
    return (sine.bits_as(Type.INT) ^ (bits.to(Type.INT) << 31)).bits_as(Type.REAL)  # an odd number flips the sign


def sin(x: Register) -> Register:
    return _sine_of_half_turns(x.to(Type.DOUBLE) * (1 / math.pi))


def cos(x: Register) -> Register:
    return _sine_of_half_turns(multiply_add(x.to(Type.DOUBLE), 1 / math.pi, 0.5))


def rotate(x: Register, positions: Register, turns: Register) -> Register:
    """`ops.tokens.rotation.rotate`. A pair of columns lies in a pair of lanes, so one sine serves both."""
    x, positions, turns = x.code.alike(x, positions, turns)
    lanes = range(x.lanes)
    quarter_on_in_odd_lanes = x.code.vector([0.5 * (lane % 2) for lane in lanes], Type.DOUBLE)
    both = _sine_of_half_turns(multiply_add((positions * turns).to(Type.DOUBLE), 2, quarter_on_in_odd_lanes))
    sine, cosine = both.shuffled([lane & ~1 for lane in lanes]), both.shuffled([lane | 1 for lane in lanes])
    partners = x.shuffled([lane ^ 1 for lane in lanes]) * x.code.vector(
        [(-1, 1)[lane % 2] for lane in lanes], Type.REAL
    )
    return x * cosine + partners * sine


def mix(key: Register, counter: Register) -> Register:
    """`ops.random.mix_bits`."""
    bits = key.to(Type.INT) + counter.to(Type.INT) * _signed(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * _signed(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * _signed(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _signed(bits: int) -> int:
    return bits - 2**32
