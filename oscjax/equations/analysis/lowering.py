"""Operations that hide a switch or a pulse, rewritten as equal ones that show it.

Each rule returns a JAX function of the step's operands, which is traced and inlined in the step's place.
"""

import functools
import math
import pathlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.extend.core as core
import jax.numpy as jnp

from oscjax.equations.analysis.code import compares_in_total_order

Replacement: TypeAlias = Callable[..., Sequence[jax.Array]]

# A loop is unrolled up to this many operations in all. Compiling a solver takes time in proportion to them.
MAX_UNROLLED_OPERATIONS = 3000

_JAX_SOURCE = pathlib.Path(jax.__file__).parent / "_src"


def lowered(equation: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """What to list in the place of one step of a jaxpr, or None to list the step itself."""
    rule = _RULES.get(equation.primitive.name)
    replacement = None if rule is None else rule(equation)
    if replacement is None:
        return None
    return jax.make_jaxpr(replacement)(*(atom.aval for atom in equation.invars))


def is_special_function(function: core.ClosedJaxpr) -> bool:
    """Whether a function, such as the body of a loop, is part of `jax.scipy`. Its loops sum series and the like."""
    return _is_defined_in(function, _JAX_SOURCE / "scipy")


def is_part_of_jax(function: core.ClosedJaxpr) -> bool:
    """Whether JAX itself defines a function."""
    return _is_defined_in(function, _JAX_SOURCE)


def _is_defined_in(function: core.ClosedJaxpr, folder: pathlib.Path) -> bool:
    return pathlib.Path(function.jaxpr.debug_info.func_filename or "").is_relative_to(folder)


def as_it_is(equation: core.JaxprEqn, *operands: jax.Array) -> Any:
    """Runs one step of a jaxpr."""
    return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))


def _operand_type(equation: core.JaxprEqn) -> Any:
    """The shape and dtype of a step's first operand."""
    return equation.invars[0].aval


def _has_real_operand(equation: core.JaxprEqn) -> bool:
    return jnp.issubdtype(_operand_type(equation).dtype, jnp.floating)


# ---- Control flow


def _every_branch(cond: core.JaxprEqn) -> Replacement:
    """A `cond` as `vmap` would have it: every branch is worked out, and one is selected."""

    def select(index: jax.Array, *operands: jax.Array) -> list[jax.Array]:
        results = [core.jaxpr_as_fun(branch)(*operands) for branch in cond.params["branches"]]
        return [jax.lax.select_n(index, *choices) for choices in zip(*results, strict=True)]

    return select


def _unrolled(scan: core.JaxprEqn) -> Replacement | None:
    """A `scan`, which is also what `fori_loop` and `map` become when their length is known."""
    body = scan.params["jaxpr"]
    length = scan.params["length"]
    if compares_in_total_order(body) or is_special_function(body) or not 0 < _size(scan) <= MAX_UNROLLED_OPERATIONS:
        return None
    first_carried = scan.params["num_consts"]
    carried = scan.params["num_carry"]

    def loop(*operands: jax.Array) -> list[jax.Array]:
        constants = operands[:first_carried]
        carry = operands[first_carried : first_carried + carried]
        sequences = operands[first_carried + carried :]
        outputs = {}
        for index in reversed(range(length)) if scan.params["reverse"] else range(length):
            results = core.jaxpr_as_fun(body)(*constants, *carry, *(sequence[index] for sequence in sequences))
            carry = results[:carried]
            outputs[index] = results[carried:]
        columns = zip(*(outputs[index] for index in range(length)), strict=True)
        return [*carry, *map(jnp.stack, columns)]

    return loop


def _size(equation: core.JaxprEqn) -> int:
    """The number of operations in a step, once its loops are unrolled."""
    functions = [option for option in jax.tree.leaves(equation.params) if hasattr(option, "eqns")]
    inner = sum(_size(step) for function in functions for step in function.eqns)
    return max(inner, 1) * (equation.params["length"] if equation.primitive.name == "scan" else 1)


# ---- Kinks and jumps


def _clamped(clamp: core.JaxprEqn) -> Replacement | None:
    if not _has_real_operand(clamp):
        return None
    return lambda low, x, high: [jnp.minimum(jnp.maximum(x, low), high)]


def _extreme(pick: Callable[..., jax.Array], reduction: core.JaxprEqn) -> Replacement | None:
    if not _has_real_operand(reduction) or _operand_type(reduction).size == 0:
        return None
    return lambda x: [_tournament(pick, x, reduction.params["axes"])]


def _tournament(pick: Callable[..., jax.Array], x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """The extreme along `axes`, as rounds of `pick` between pairs. Each pair is then a kink with an event function."""
    x = jnp.moveaxis(x, tuple(axes), tuple(range(len(axes))))
    x = x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])
    while len(x) > 1:
        pairs = len(x) // 2
        winners = pick(x[:pairs], x[pairs : 2 * pairs])
        x = jnp.concatenate([winners, x[2 * pairs :]]) if len(x) % 2 else winners
    return x[0]


def _modulus(magnitude: core.JaxprEqn) -> Replacement | None:
    """The magnitude of a complex number, where `real_arithmetic` has left it, is no kink but a root."""
    if not jnp.issubdtype(_operand_type(magnitude).dtype, jnp.complexfloating):
        return None
    return lambda z: [jnp.sqrt(z.real**2 + z.imag**2)]


def _sign_bit(call: core.JaxprEqn) -> Replacement | None:
    """`jnp.signbit`, and so `copysign`, reads bits. Except at zero, it is a comparison."""
    function = call.params["jaxpr"]
    if call.params["name"] != "signbit" or not is_part_of_jax(function) or not _has_real_operand(call):
        return None
    return lambda x: [(x < 0) | ((x == 0) & core.jaxpr_as_fun(function)(x)[0])]


_RULES: dict[str, Callable[[core.JaxprEqn], Replacement | None]] = {
    "cond": _every_branch,
    "scan": _unrolled,
    "clamp": _clamped,
    "reduce_max": functools.partial(_extreme, jnp.maximum),
    "reduce_min": functools.partial(_extreme, jnp.minimum),
    "abs": _modulus,
    "jit": _sign_bit,
}


# ---- Steps that stay, with what they hide listed beside them


def hidden_part(equation: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """A function of a step's operands that switches where the step does. Nothing uses its results."""
    name = equation.primitive.name
    types = [atom.aval for atom in equation.invars]
    if name == "custom_jvp_call":
        return equation.params["call_jaxpr"]
    if name in ("argmax", "argmin") and _has_real_operand(equation):
        pick = jnp.maximum if name == "argmax" else jnp.minimum
        return jax.make_jaxpr(lambda x: _tournament(pick, x, equation.params["axes"]))(*types)
    if name == "custom_linear_solve":  # The solution is smooth in the matrix, which is given as a product.
        product = core.jaxpr_as_fun(equation.params["jaxprs"].matvec)
        counts = equation.params["const_lengths"]
        return jax.make_jaxpr(lambda *operands: product(*operands[: counts.matvec], *operands[sum(counts) :]))(*types)
    return None


def with_own_derivative(call: core.JaxprEqn) -> core.ClosedJaxpr:
    """A function of a `custom_jvp` call's results and then its operands: those results, with the call's derivative.

    The results can then come from the inlined function, whose jumps a solver can hold.
    """

    @jax.custom_jvp
    def passed_on(results: list[jax.Array], operands: list[jax.Array]) -> list[jax.Array]:
        return results

    @passed_on.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[list[jax.Array], list[jax.Array]]:
        _, changes = jax.jvp(lambda operands: list(as_it_is(call, *operands)), primals[1:], tangents[1:])
        return passed_on(*primals), changes

    return jax.make_jaxpr(passed_on)([atom.aval for atom in call.outvars], [atom.aval for atom in call.invars])
