"""Equations in the forms of Mathematica and of Julia's ModelingToolkit, rewritten for a message that shows ours."""

import re
from collections.abc import Sequence

_MAX_LENGTH = 1000  # A longer text is not rewritten: no message could show it.
_MAX_NESTING = 12

_MATHEMATICA = re.compile(r"[\w']\[[^\]]*[^\W\d]|[\w']\[[-\d., ]+\] *==|\\\[\w+\]")
_JULIA = re.compile(r"~|\bDifferential\(|\bD[a-z]{0,4}\((?=[^\W\d])|\bd\w+\[\d+\]")
_MATHEMATICA_NAMES = {
    **{"Pi": "pi", "E": "e", "UnitStep": "heaviside", "HeavisideTheta": "heaviside", "If": "where"},
    **{"Ceiling": "ceil", "Laplacian": "laplace", "D": "diff"},
}
_INNER = r"(?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*"  # Text with up to three levels of brackets.


def rewritten(text: str, axes: Sequence[str], functions: Sequence[str]) -> tuple[str, str] | None:
    """The language that `text` seems to be in, and the text in our syntax as far as its forms are known."""
    if len(text) > _MAX_LENGTH:
        return None
    if _MATHEMATICA.search(text) and not re.search(r"~|\bd\w+\[\d+\]", text):
        return "Mathematica", _from_mathematica(text, axes, functions)
    if _JULIA.search(text):
        return "Julia", _from_julia(text, axes)
    return None


def _from_mathematica(text: str, axes: Sequence[str], functions: Sequence[str]) -> str:
    def own_name(match: re.Match[str]) -> str:
        name = match[0]
        is_called = text[match.end() : match.end() + 1] == "("
        if name in ("Pi", "E") or (is_called and name in _MATHEMATICA_NAMES):
            return _MATHEMATICA_NAMES[name]
        return name.lower() if is_called and name.lower() in functions else name

    def by_orders(match: re.Match[str]) -> str:
        orders = [int(order) for order in re.findall(r"\d\d?", match[1])]
        along = [axis for axis, order in zip(axes, orders, strict=False) for _ in range(order)]
        return f"diff({match[2]}, {', '.join(along)})" if along else match[2]

    text = re.sub(r"\\\[(\w+)\]", lambda match: match[1].lower(), text.strip())
    text = re.sub(r"^\{(.*)\}$", r"\1", text).replace("[", "(").replace("]", ")")
    text = re.sub(r"\b[A-Z]\w*", own_name, text)
    text = re.sub(r"Derivative\(([\d, ]+)\)\((\w+)\)", by_orders, text)
    text = re.sub(r"\{(\w+, *\d+)\}", r"\1", text)  # The order in D[u, {x, 2}].
    text = re.sub(r", *\{[\w, ]+\}\)", ")", text)  # The axes in Laplacian[u, {x, y}].
    return text.replace("==", "=").replace("&&", ";")


def _from_julia(text: str, axes: Sequence[str]) -> str:
    def as_diff(match: re.Match[str]) -> str:
        if match["axis"]:
            return f"diff({match['operand']}, {match['axis']}, {match['order'] or 1})".replace(", 1)", ")")
        along = match["letters"] or axes[-1]
        return f"diff({match['operand']}, {', '.join(along)})" if set(along) <= set(axes) else match[0]

    text = re.sub(r"\bd(\w+)\[(\d+)\]", r"\1\2'", text.strip())  # du[1] = u[2], of DifferentialEquations.jl.
    text = re.sub(r"(?<=\w)\[(\d+)\]", r"\1", text)
    text = re.sub(r"^\[(.*)\]$", r"\1", text, flags=re.DOTALL).replace("~", "=")
    text = re.sub(r"\((Differential\(\w+\)\^\d+)\)", r"\1", text)
    operator = r"\b(?:Differential\((?P<axis>\w+)\)(?:\^(?P<order>\d+))?|D(?P<letters>[a-z]{0,4}))"
    for _ in range(_MAX_NESTING):
        text = re.sub(rf"{operator}\((?P<operand>{_INNER})\)", as_diff, text)
    return text
