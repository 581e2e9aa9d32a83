"""A table as lines of plain text, Markdown or LaTeX. A user's text stays text in each: it never becomes markup."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Columns = Mapping[str, Sequence[Any]]

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|$&~]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[*"},  # At the start of a row, these would be arguments of the `\\` before.
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_text(columns: Columns) -> list[str]:
    """Right-aligned columns under their headings."""
    return ["  ".join(row).rstrip() for row in _aligned_rows(columns, str)]


def as_markdown(columns: Columns) -> list[str]:
    """A table as GitHub writes them."""
    heading, *body = _aligned_rows(columns, lambda text: _MARKDOWN_SIGNS.sub(r"\\\g<0>", text))
    rule = ["-" * max(len(cell) - 1, 1) + ":" for cell in heading]
    return [f"| {' | '.join(row)} |" for row in (heading, rule, *body)]


def as_latex(columns: Columns) -> list[str]:
    """A `tabular` that needs no package."""
    rows = _aligned_rows(columns, lambda text: text.translate(_LATEX_ESCAPES))
    heading, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "r" * len(columns) + "}"
    return [begin, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"]


def _aligned_rows(columns: Columns, escaped: Callable[[str], str]) -> list[tuple[str, ...]]:
    """The headings and then each row, as cells that are padded to their column's width."""
    padded = []
    for heading, values in columns.items():
        cells = [escaped(_cell(value)) for value in (heading, *values)]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) for cell in cells])
    return list(zip(*padded, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return " ".join(str(value).splitlines())
