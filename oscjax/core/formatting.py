"""Numbers as a person reads them."""

import math

_MAX_DIGITS = 12  # Further digits of a fitted value are rounding error.
_POSITIONAL_EXPONENTS = range(-4, 6)  # The magnitudes that are printed without an exponent, as by the format "g".


def with_error(value: float, error: float) -> str:
    """`value` ± `error`, both to the error's second digit.

    >>> with_error(1.70012, 0.00034), with_error(2.5e-9, 3e-11), with_error(12.0, 0)
    ('1.70012 ± 0.00034', '(2.500 ± 0.030)e-09', '12')
    """
    value = float(value)
    error = float(error)
    if error == math.inf:
        return f"{value:.10g} ± ∞"
    if not error > 0 or not math.isfinite(value):
        return f"{value:.10g}"

    first_exponent = math.floor(math.log10(max(abs(value), error)))
    last_exponent = max(math.floor(math.log10(error)) - 1, first_exponent - _MAX_DIGITS + 1)
    if error < 10.0**last_exponent:
        return f"{value:.{_MAX_DIGITS}g} ± {error:.1g}"
    if first_exponent in _POSITIONAL_EXPONENTS and last_exponent <= 0:
        return f"{value:.{-last_exponent}f} ± {error:.{-last_exponent}f}"
    decimals = first_exponent - last_exponent
    unit = 10.0**first_exponent
    return f"({value / unit:.{decimals}f} ± {error / unit:.{decimals}f})e{first_exponent:+03d}"


def complex_text(value: complex, digits: int = 6) -> str:
    """A real or complex number.

    >>> complex_text(2.0), complex_text(-0.05 + 1j), complex_text(3j)
    ('2', '-0.05 + 1i', '3i')
    """
    real = complex(value).real + 0.0  # The sum turns a negative zero into zero.
    imaginary = complex(value).imag
    if not imaginary:
        return f"{real:.{digits}g}"
    if not real:
        return f"{imaginary:.{digits}g}i"
    return f"{real:.{digits}g} {'+' if imaginary > 0 else '-'} {abs(imaginary):.{digits}g}i"


def counted(count: int, noun: str) -> str:
    """A count with its regular noun.

    >>> counted(1, "mode"), counted(1200, "sample")
    ('1 mode', '1,200 samples')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
