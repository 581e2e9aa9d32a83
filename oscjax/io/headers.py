"""Column names and units: where they stand above the data, and what they mean."""

import re
from collections.abc import Sequence

from oscjax.io.cells import Kind, kind, tidy

_WITH_UNIT = re.compile(r"(.*?\S)\s*(?:[(\[{]([^()\[\]{}]*)[)\]}]| / (\S+)| in (\S{1,4})|/(s|ms|us|μs|ns|min|h|d))")
_BRACKETS = re.compile(r"[(\[{<].*[)\]}>]")
_SECONDS = r"[munμ]?s|m?secs?|(milli|micro|nano)?seconds?"
_TIME_UNIT = re.compile(rf"{_SECONDS}|min|minutes?|h|hrs?|hours?|d|days?|yr|years?|ts|[hmsdy]+([-:/.][hmsdy]+)+", re.I)
_UNIT = re.compile(
    r"[pnuμmckMG]?(m|g|V|A|N|Pa|Hz|W|J|K|T|Ω|rad|bar|[lL])(/.*|\^?[23])?|°.?|%|(?i:deg\w*|volts?|counts?|pp[mb]|rpm|db"
    r"|a\.?u\.?|units?|mag|met(er|re)s?|amp(ere)?s?|sequence)"
)
_TIME_WORDS = re.compile(
    r"(date|time|zeit)(time|stamp|stempel)?|t|ts|temps|tiempo|tempo|tijd|tid|czas|uhrzeit|heure|hora|datum|fecha|[mhb]?jd"
    r"|epoch|elapsed|utc|year|yr|jahr|month|monat|week|day|days|hours?|minutes?|seconds?|secs?|millis|micros"
    r"|время|时间|時間|時刻|日期|日付|시간"
)
_ERROR = re.compile(
    r"(.*?)[ _.]*(err|errs|errors?|sigma|σ|unc|uncertainty|std|stdev|stddev|stderr|sd|fehler)([ _.].*)?"
)
_COUNTER = re.compile(r"|#|n|i|id|idx|index|nr|no|num|number|row|record|sample|samples|frame|point|scan|unnamed: 0")
COMMENT = re.compile(r"\s*(#(?![^\s,;]+[!?]|N/?[AV]|#+\s*(?:[,;]|$))|%|//|!|```)+")


def split_unit(name: str) -> tuple[str, str]:
    """A column's name without its unit, and the unit.

    >>> split_unit("Time (s)"), split_unit("Winkel φ / rad"), split_unit("y")
    (('Time', 's'), ('Winkel φ', 'rad'), ('y', ''))
    """
    match = _WITH_UNIT.fullmatch(name)
    return (match[1], next((unit for unit in match.groups()[1:] if unit), "")) if match else (name, "")


def folded(name: str) -> str:
    """`name` as it is compared: without case or separators."""
    return re.sub(r"[\s_]+", "", tidy(name).casefold())


def words(name: str) -> list[str]:
    """The words of a name, without its unit, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", split_unit(name)[0]).lower())


def names_time(name: str) -> bool:
    """Whether a column of this name is likely to hold times."""
    unit = split_unit(name)[1]
    if re.fullmatch(_SECONDS, unit or name):
        return True
    if (unit and _UNIT.fullmatch(unit)) or (name.startswith("T") and words(name)[0] == "t" and len(words(name)) > 1):
        return False  # A temperature: T (K), T_room.
    return any(_TIME_WORDS.fullmatch(word) for word in words(name))


def names_counter(name: str) -> bool:
    """Whether a column of this name is likely to number the rows."""
    return all(_COUNTER.fullmatch(word) for word in words(name))


def error_of(name: str) -> str | None:
    """For a name such as "magerr", "dy" or "sigma", whose error it is: "mag", "y" or "". None for other names."""
    bare = split_unit(name)[0].casefold()
    if match := _ERROR.fullmatch(bare):
        return folded(match[1] + (match[3] or ""))
    return folded(match[1]) if (match := re.fullmatch(r"(?:d(?=y$)|e_|δ|u_)(.+)", bare)) else None


def find(above: Sequence[Sequence[str]], core: Sequence[int], width: int, spaced: bool) -> list[str]:
    """The name of each column, with its unit, from the rows `above` the data, nearest first; empty if there are none.

    Args:
        above: Rows of cells, without blank rows.
        core: The columns that hold a value in a typical row.
        width: How many cells a typical row has.
        spaced: Whether spaces separate the cells, so that a name may have been cut in pieces.
    """
    rows = [[tidy(cell) for cell in row] for row in above]
    rows = [row for row in rows if not all(re.fullmatch(r"[-=_:+ ]*", cell) for cell in row)]
    commented = [[COMMENT.sub("", row[0], 1).strip(), *row[1:]] for row in rows if COMMENT.match(row[0])]
    for group in ([row for row in rows if row[0] == "#" or not COMMENT.match(row[0])], commented):
        aligned = [_aligned(row, core, width, spaced) for row in group[:4]]
        if names := _names(aligned[: aligned.index([])] if [] in aligned else aligned, core):
            return names
    return []


def _aligned(row: list[str], core: Sequence[int], width: int, spaced: bool) -> list[str]:
    """`row` with a cell for each column, or empty if it cannot name the columns."""
    if spaced:
        row = [cell.rstrip(",") for cell in row if cell and cell != "#"]
        joined = re.findall(r"\S+(?: [(\[].*?[)\]]| / \S+| in \S{1,4}\b)?", " ".join(row))
        unlabelled = joined[1:] if joined and joined[0].endswith(":") else joined
        return next((names for names in (unlabelled, row) if len(names) == width), [])
    filled = [cell for cell in row if cell]
    if len(filled) == len(core) < len(row) and not all(row[column : column + 1] != [""] for column in core[1:]):
        named = dict(zip(core, filled, strict=True))  # Tabs added to line the names up.
        return [named.get(column, "") for column in range(width)]
    return row if len(row) > core[-1] else []


def _names(rows: list[list[str]], core: Sequence[int]) -> list[str]:
    def cells(row: list[str]) -> list[str]:
        return [row[column] for column in core if row[column] or column]  # An index column may have no name.

    def complete(row: list[str]) -> bool:
        return len(set(cells(row))) == len(cells(row)) and all(kind(cell) is Kind.WORDS for cell in cells(row))

    candidates = [place for place, row in enumerate(rows) if any(cells(row)) and not _is_units(cells(row))]
    if not candidates:
        return rows[-1] if rows and any(cells(rows[-1])) else []
    place = next((place for place in candidates if complete(rows[place])), candidates[0])
    names = rows[place]
    if len(core) > 1 and sum(map(bool, names)) == 1 and names[0]:
        return []  # A title that a spreadsheet padded with separators.
    below = next((row for row in reversed(rows[:place]) if _is_units(cells(row))), [])
    units = [unit.strip("()[]{}<>") if kind(unit) is Kind.WORDS else "" for unit in below] + [""] * len(names)
    return [f"{name} ({unit})" if name and unit else name for name, unit in zip(names, units, strict=False)]


def _is_units(cells: list[str]) -> bool:
    cells = [cell for cell in cells if kind(cell) is not Kind.MISSING]
    if not cells or any(cell.lower() in ("t", "time") for cell in cells):
        return False
    known = [_BRACKETS.fullmatch(cell) or _UNIT.fullmatch(cell) or _TIME_UNIT.fullmatch(cell) for cell in cells]
    return 2 * sum(map(bool, known)) > len(cells) or bool(re.fullmatch(rf"{_SECONDS}|ts|units?", cells[0], re.I))
