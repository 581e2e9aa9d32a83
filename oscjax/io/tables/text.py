"""A text file as lines with a delimiter."""

import collections
import itertools
import re
from collections.abc import Sequence

from oscjax.io.tables.cells import is_words, sample_indices
from oscjax.io.tables.formats import WHAT_IS_READ
from oscjax.io.tables.rows import SAMPLE_ROWS, UNIT_SEPARATOR, DelimitedLines, Row, row_pattern

# From the strongest to the weakest: a weaker one is often part of a cell, as a decimal comma or a space in a date is.
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}

# A table has too few letters to judge a code page by, so the first of these that fits is taken. Others are named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_END_OF_FILE = "\x1a"  # DOS programs close a text with it.
_MAX_LINE_BREAKS_IN_CELL = 20  # A quote that closes later than this opened nothing.

# One byte in ten of a binary file is a control character. Text has next to none but these: zeros, spaces and escapes.
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1e]")
_MAX_CONTROL_SHARE = 0.02
_CHARACTERS_CHECKED = 1 << 16

# In Fortran's fields of fixed width, a minus sign may take the only space between two numbers.
_TOUCHING_NUMBERS = re.compile(r"(?<=\d[ED][-+]\d\d)(?=-\d?\.\d)")
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?\W*')  # Excel's first line.
_TWELVE_HOUR_TIME = re.compile(r":\d\S* [AP]M\b", re.IGNORECASE)
_SPACE_BEFORE_AM_OR_PM = re.compile(r"(?<=\d) (?=[AP]M\b)", re.IGNORECASE)


def read_text(data: bytes, delimiter: str | None, decimal_mark: str | None, encoding: str | None) -> DelimitedLines:
    """The lines of a text file, with the delimiter that is given, declared or detected."""
    text = _decode(data, encoding).replace("\r\n", "\n").replace("\r", "\n")
    opening = text[:_CHARACTERS_CHECKED]
    if len(_CONTROL_CHARACTER.findall(opening)) > _MAX_CONTROL_SHARE * len(opening):
        raise ValueError(f"It is in a binary format that is not read. {WHAT_IS_READ}")
    if _TOUCHING_NUMBERS.search(opening):
        text = _TOUCHING_NUMBERS.sub(" ", text)
    lines = text.rstrip("\n" + _END_OF_FILE).split("\n")
    declaration = _DELIMITER_DECLARATION.fullmatch(lines[0])
    if declaration:
        delimiter = delimiter or declaration[1]
        lines[0] = ""
    delimiter = delimiter or detect_delimiter(lines, decimal_mark)
    if delimiter == " " and _TWELVE_HOUR_TIME.search("\n".join(lines[-SAMPLE_ROWS:])):
        lines = [_SPACE_BEFORE_AM_OR_PM.sub("", line) for line in lines]
    return DelimitedLines(_with_balanced_quotes(lines, delimiter), delimiter)


def _decode(data: bytes, encoding: str | None) -> str:
    import charset_normalizer

    choices = [encoding] if encoding else _ENCODINGS
    # These options turn off the judging of a text by its language.
    best = charset_normalizer.from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=choices).best()
    if best is None:
        raise ValueError(f"It is not text in {encoding or 'a known encoding'}. Name its encoding with --encoding.")
    return str(best)


def detect_delimiter(lines: list[str], decimal_mark: str | None) -> str:
    """The delimiter that leaves the most digits in cells that are values. Of equals, the strongest."""
    choices = [*DELIMITERS.values(), UNIT_SEPARATOR]
    scores = {choice: _digits_in_values(lines, choice, choices[:rank]) for rank, choice in enumerate(choices)}
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores[UNIT_SEPARATOR] >= scores[","] and _commas_are_decimal(lines, decimal_mark):
        return UNIT_SEPARATOR
    if best == UNIT_SEPARATOR and '"' in lines[-1]:  # A single column in quotes, which a delimiter's reader takes off.
        return ","
    return best


def _digits_in_values(lines: list[str], delimiter: str, stronger: Sequence[str]) -> int:
    """The digits that `delimiter` leaves in values, in the sampled rows that it splits sensibly."""
    digits = 0
    for row in DelimitedLines(lines, delimiter).sample():
        is_split = len(row) > 1 or delimiter == UNIT_SEPARATOR
        if is_split and not _hides_delimiter(row, stronger):
            digits += sum(sum(map(str.isdigit, row[position])) for position, _ in row_pattern(row))
    return digits


def _hides_delimiter(row: Row, delimiters: Sequence[str]) -> bool:
    """Whether a cell of words has one of `delimiters` after a digit, as if it were several cells."""
    if not delimiters:
        return False
    after_digit = re.compile(rf"\d[{''.join(delimiters)}]")
    return any(is_words(cell) and after_digit.search(cell) for cell in row)


def _commas_are_decimal(lines: list[str], decimal_mark: str | None) -> bool:
    """A line 1,5 is two numbers, unless the user or a line such as 1,05 shows that it is one."""
    rows = DelimitedLines(lines, ",").sample()
    header = next((row for row in reversed(rows) if row and not row_pattern(row)), [])
    if len(header) == 2:
        return False
    has_leading_zero = any(re.fullmatch(r"0\d+", row[1]) for row in rows if len(row) == 2)
    return decimal_mark == "," or has_leading_zero


def _with_balanced_quotes(lines: list[str], delimiter: str) -> list[str]:
    """Moves the rest of a quoted cell up to the line where it opens, and drops quotes that open nothing.

    Empty lines take the place of those that moved, so that every line keeps its number.
    """
    lines = list(lines)
    unbalanced = [index for index, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    counts = collections.Counter(lines[index].count(delimiter) for index in sample_indices(len(lines), SAMPLE_ROWS))
    usual_delimiters = max(counts, key=counts.__getitem__)
    for first, last in itertools.zip_longest(unbalanced, unbalanced[1:]):
        if not lines[first]:  # It closed the cell before, and has moved up.
            continue
        this_and_next = lines[first : first + 2]
        are_whole_rows = 0 < usual_delimiters <= min(line.count(delimiter) for line in this_and_next)
        if last is None or last - first > _MAX_LINE_BREAKS_IN_CELL or are_whole_rows:
            before, _, after = lines[first].rpartition('"')
            lines[first] = before + after
        else:
            lines[first] = " ".join(lines[first : last + 1])
            lines[first + 1 : last + 1] = [""] * (last - first)
    return lines
