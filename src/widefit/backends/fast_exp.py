"""A vectorizable exponential for compiled loops."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

# The fastmath flags of loops that call `compute_negative_exp`. Reassociation would cancel its rounding bias.
ORDERED_FASTMATH = ("contract", "nnan", "ninf", "nsz")


def compute_negative_exp(x: Any) -> Any:
    """Compute exp(-x) for x >= 0, in the precision of x. Unlike the C library's exp, it vectorizes in Numba."""
    return np.exp(-x)


@overload(compute_negative_exp, jit_options={"fastmath": set(ORDERED_FASTMATH)})  # type: ignore[untyped-decorator]
def _build_negative_exp(x: Any) -> Any:
    float_type: Any
    int_type: Any
    series: list[Any]
    economized: Any
    if x == types.float32:
        float_type, int_type, mantissa_bits, max_x = np.float32, np.int32, 23, 40.0
        fitted = np.polynomial.Chebyshev.interpolate(np.exp2, 5, domain=[-0.5, 0.5])
        series = list(fitted.convert(kind=np.polynomial.Polynomial).coef)
    else:
        float_type, int_type, mantissa_bits, max_x = np.float64, np.int64, 52, 80.0
        # Chebyshev economization of the last two Taylor terms adds an error of 4e-18.
        taylor = np.polynomial.Polynomial([(math.log(2) / 2) ** k / math.factorial(k) for k in range(14)])
        economized = taylor.convert(kind=np.polynomial.Chebyshev).cutdeg(11).convert(kind=np.polynomial.Polynomial)
        series = [term * 2.0**k for k, term in enumerate(economized.coef)]
    # Odd and even powers are two independent Horner chains, which the processor pipelines.
    leading, *lower_terms = (
        (float_type(odd), float_type(even)) for odd, even in zip(series[::-2], series[-2::-2], strict=True)
    )
    terms, rounding_bias, rate = tuple(lower_terms), float_type(1.5 * 2**mantissa_bits), float_type(-1 / math.log(2))

    def evaluate_polynomial(x: Any) -> Any:
        power = min(x, float_type(max_x)) * rate  # the cap avoids subnormal numbers, which are slow
        shifted = float_type(power + rounding_bias)  # its low bits are now the nearest integer exponent
        remainder = power - (shifted - rounding_bias)
        square, (odd, even) = remainder * remainder, leading
        for odd_term, even_term in terms:
            odd, even = odd * square + odd_term, even * square + even_term
        value = odd * remainder + even
        return int_type(float_type(value).view(int_type) + (shifted.view(int_type) << mantissa_bits)).view(float_type)

    return evaluate_polynomial
