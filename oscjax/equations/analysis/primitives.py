"""What is known of each JAX primitive. Every analysis and every solver takes its facts from this one table."""

import enum
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Trait(enum.Flag):
    """A property of a primitive, as a function of its real operands."""

    LINEAR = enum.auto()  # In all of them together.
    BILINEAR = enum.auto()  # Linear in each of two while the other is fixed.
    PIECEWISE_LINEAR = enum.auto()
    EXACT = enum.auto()  # Makes no rounding error.
    ENTIRE = enum.auto()  # Real and of moderate size for every real operand.
    COMPARISON = enum.auto()  # An inequality, whose result changes where the operands cross.
    EQUALITY = enum.auto()  # A test whose result changes at single points only, which no integral feels.
    STAIRCASE = enum.auto()  # Rounds to a whole number.
    JUMP = enum.auto()  # Discontinuous. Comparisons and staircases have this trait too.
    KINK = enum.auto()  # Continuous, with a derivative that jumps.
    SATURATING = enum.auto()  # Flat to rounding, or its reciprocal is, for large arguments: it can make a pulse.
    PERIODIC = enum.auto()
    POWER = enum.auto()
    ROOT = enum.auto()  # A power whose slope may be infinite at zero.
    POLE = enum.auto()  # May be infinite for a finite operand.
    CONTROL_FLOW = enum.auto()
    SAME_UNITS = enum.auto()  # Its operands must have one physical unit.
    UNITLESS = enum.auto()  # Its operand must be a pure number.
    ODD = enum.auto()  # About equal to its operand while that is small.
    INCREASING = enum.auto()  # No result falls when an operand rises, while any indices stay as they are.
    DECREASING = enum.auto()
    EVEN = enum.auto()  # A function of its operand's magnitude, with which it rises.


class Facts(NamedTuple):
    """A primitive's traits, the elementwise NumPy function that equals it if there is one, and where it is real."""

    traits: Trait
    numpy: Callable[..., Any] | None = None
    domain: tuple[float, float] = (-np.inf, np.inf)


def _from_scipy(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is imported only if an equation uses it."""

    def function(x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return function


_NONE = Trait(0)
_REARRANGING = Trait.LINEAR | Trait.PIECEWISE_LINEAR | Trait.EXACT | Trait.ENTIRE | Trait.INCREASING
_SUMMING = Trait.LINEAR | Trait.PIECEWISE_LINEAR | Trait.ENTIRE
_KINKED = Trait.KINK | Trait.PIECEWISE_LINEAR | Trait.EXACT | Trait.ENTIRE
_INEQUALITY = Trait.COMPARISON | Trait.JUMP | Trait.SAME_UNITS
_ROUNDING = Trait.STAIRCASE | Trait.JUMP | Trait.INCREASING
_ODD_FUNCTION = Trait.UNITLESS | Trait.ODD
_POSITIVE = (0.0, np.inf)
_UP_TO_ONE = (-1.0, 1.0)

TABLE: dict[str, Facts] = {
    # Arithmetic
    "add": Facts(_SUMMING | Trait.SAME_UNITS | Trait.INCREASING, operator.add),
    "add_any": Facts(_SUMMING | Trait.INCREASING, operator.add),
    "sub": Facts(_SUMMING | Trait.SAME_UNITS, operator.sub),
    "neg": Facts(_SUMMING | Trait.EXACT | Trait.DECREASING, operator.neg),
    "reduce_sum": Facts(_SUMMING | Trait.INCREASING),
    "cumsum": Facts(_SUMMING | Trait.INCREASING),
    "scatter-add": Facts(Trait.LINEAR),
    "scatter-sub": Facts(Trait.LINEAR),
    "tile": Facts(Trait.LINEAR | Trait.EXACT),
    "mul": Facts(Trait.BILINEAR | Trait.ENTIRE, operator.mul),
    "dot_general": Facts(Trait.BILINEAR | Trait.ENTIRE),
    "div": Facts(Trait.POLE, np.divide),
    # Powers
    "square": Facts(Trait.POWER | Trait.ENTIRE | Trait.EVEN, np.square),
    "integer_pow": Facts(Trait.POWER | Trait.POLE),
    "pow": Facts(Trait.POWER | Trait.ROOT | Trait.POLE, np.pow),
    "sqrt": Facts(Trait.POWER | Trait.ROOT | Trait.INCREASING, np.sqrt, _POSITIVE),
    "cbrt": Facts(Trait.POWER | Trait.ROOT | Trait.INCREASING, np.cbrt),
    "rsqrt": Facts(Trait.POWER | Trait.POLE | Trait.DECREASING, lambda x: 1 / np.sqrt(x), _POSITIVE),
    # Elementary and special functions
    "exp": Facts(Trait.UNITLESS | Trait.SATURATING | Trait.INCREASING, np.exp),
    "exp2": Facts(Trait.UNITLESS | Trait.SATURATING | Trait.INCREASING, np.exp2),
    "expm1": Facts(_ODD_FUNCTION | Trait.SATURATING | Trait.INCREASING, np.expm1),
    "log": Facts(Trait.UNITLESS | Trait.POLE | Trait.INCREASING, np.log, _POSITIVE),
    "log1p": Facts(_ODD_FUNCTION | Trait.INCREASING, np.log1p, (-1.0, np.inf)),
    "sin": Facts(_ODD_FUNCTION | Trait.PERIODIC | Trait.ENTIRE, np.sin),
    "cos": Facts(Trait.UNITLESS | Trait.PERIODIC | Trait.ENTIRE, np.cos),
    "tan": Facts(_ODD_FUNCTION | Trait.POLE, np.tan),
    "asin": Facts(_ODD_FUNCTION | Trait.INCREASING, np.asin, _UP_TO_ONE),
    "acos": Facts(Trait.UNITLESS | Trait.DECREASING, np.acos, _UP_TO_ONE),
    "atan": Facts(_ODD_FUNCTION | Trait.SATURATING | Trait.INCREASING, np.atan),
    "atan2": Facts(Trait.SAME_UNITS, np.atan2),
    "sinh": Facts(_ODD_FUNCTION | Trait.SATURATING | Trait.INCREASING, np.sinh),
    "cosh": Facts(Trait.UNITLESS | Trait.SATURATING | Trait.EVEN, np.cosh),
    "tanh": Facts(_ODD_FUNCTION | Trait.SATURATING | Trait.ENTIRE | Trait.INCREASING, np.tanh),
    "asinh": Facts(_ODD_FUNCTION | Trait.INCREASING, np.asinh),
    "acosh": Facts(Trait.UNITLESS | Trait.INCREASING, np.acosh, (1.0, np.inf)),
    "atanh": Facts(_ODD_FUNCTION | Trait.INCREASING, np.atanh, _UP_TO_ONE),
    "logistic": Facts(Trait.UNITLESS | Trait.SATURATING | Trait.INCREASING, _from_scipy("expit")),
    "erf": Facts(_ODD_FUNCTION | Trait.SATURATING | Trait.INCREASING, _from_scipy("erf")),
    "erfc": Facts(Trait.UNITLESS | Trait.SATURATING | Trait.DECREASING, _from_scipy("erfc")),
    # Kinks and jumps
    "abs": Facts(_KINKED | Trait.EVEN, np.abs),
    "max": Facts(_KINKED | Trait.SAME_UNITS | Trait.INCREASING, np.maximum),
    "min": Facts(_KINKED | Trait.SAME_UNITS | Trait.INCREASING, np.minimum),
    "clamp": Facts(Trait.PIECEWISE_LINEAR | Trait.INCREASING),
    "reduce_max": Facts(Trait.PIECEWISE_LINEAR | Trait.INCREASING),
    "reduce_min": Facts(Trait.PIECEWISE_LINEAR | Trait.INCREASING),
    "sign": Facts(Trait.JUMP | Trait.INCREASING, np.sign),
    "floor": Facts(_ROUNDING | Trait.UNITLESS, np.floor),
    "ceil": Facts(_ROUNDING | Trait.UNITLESS, np.ceil),
    "round": Facts(_ROUNDING),
    "rem": Facts(Trait.JUMP | Trait.PIECEWISE_LINEAR | Trait.SAME_UNITS),
    # Tests and logic
    "lt": Facts(_INEQUALITY, operator.lt),
    "le": Facts(_INEQUALITY, operator.le),
    "gt": Facts(_INEQUALITY, operator.gt),
    "ge": Facts(_INEQUALITY, operator.ge),
    "eq": Facts(Trait.EQUALITY, operator.eq),
    "ne": Facts(Trait.EQUALITY, operator.ne),
    "is_finite": Facts(Trait.EQUALITY),
    "bitcast_convert_type": Facts(Trait.EQUALITY),  # How JAX reads the sign of a zero.
    "and": Facts(Trait.INCREASING, operator.and_),
    "or": Facts(Trait.INCREASING, operator.or_),
    "not": Facts(Trait.DECREASING, operator.invert),
    "reduce_and": Facts(Trait.INCREASING),
    "reduce_or": Facts(Trait.INCREASING),
    "stop_gradient": Facts(Trait.INCREASING),
    "select_n": Facts(_REARRANGING | Trait.SAME_UNITS, lambda test, no, yes: np.where(test, yes, no)),
    # Moving values about
    **dict.fromkeys(
        (
            *("convert_element_type", "copy", "reshape", "broadcast_in_dim", "squeeze", "transpose", "pad", "rev"),
            *("concatenate", "stack", "unstack", "split", "slice", "dynamic_slice", "dynamic_update_slice"),
            *("gather", "scatter"),
        ),
        Facts(_REARRANGING),
    ),
    # Smooth, as far as is known of them: special functions, complex parts, products, linear algebra and copies
    **dict.fromkeys(
        (
            *("lgamma", "digamma", "polygamma", "zeta", "bessel_i0e", "bessel_i1e", "erf_inv"),
            *("igamma", "igammac", "regularized_incomplete_beta", "complex", "real", "imag", "conj"),
            *("reduce_prod", "cumprod", "conv_general_dilated", "reduce_window_sum", "fft"),
            *("lu", "cholesky", "qr", "geqrf", "householder_product", "eigh", "svd"),
            *("triangular_solve", "tridiagonal_solve", "custom_linear_solve"),
            *("scatter-mul", "device_put", "optimization_barrier"),
        ),
        Facts(_NONE),
    ),
    # What these hide is listed beside them
    **dict.fromkeys(("custom_jvp_call", "argmax", "argmin"), Facts(_NONE)),
    # Control flow
    **dict.fromkeys(("while", "scan", "cond"), Facts(Trait.CONTROL_FLOW)),
}


def facts_of(name: str) -> Facts:
    """What is known of the primitive of this name, which may be nothing."""
    return TABLE.get(name, Facts(_NONE))
