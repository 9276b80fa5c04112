"""Format tables, text and numbers as LaTeX that needs only `booktabs` and fits an article's page.

`DataFrame.to_latex` neither wraps nor splits a table, and is too slow to call for each part.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import batched, chain, repeat, zip_longest

from undertow.report.columns import INTERVAL_SEPARATOR, Column

# Widths are in ems of \scriptsize.
PAGE_WIDTH, MAX_COLUMN_WIDTH, MIN_COLUMN_WIDTH, COLUMN_GAP = 41, 13, 3, 0.8
LINES_PER_PAGE, MAX_CAPTION_LENGTH = 45, 400
FLOAT_LAYOUTS = [("small", 37, 13, 32), ("footnotesize", 40, 13, 36)]
FLOAT_LAYOUTS += [("scriptsize", 44, column_width, 42) for column_width in (13, 9, 6)]
"""In order of preference: a font size, the page's and a column's width in its ems, and lines."""
MAX_WORD_LENGTH = 14
"""In characters. A longer word may be broken anywhere."""
ESCAPES = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[*`"},  # each could combine with the preceding token
    **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "−": "$-$", "±": r"$\pm$", "×": r"$\times$", "²": "$^2$"},
    **{"∞": r"$\infty$"},
    **{"≥": r"$\geq$", "≤": r"$\leq$", "→": r"$\to$", "…": r"\dots{}", "–": "--", "—": "---"},
    **{"‘": "{`}", "’": "'", "“": "{``}", "”": "''"},
    **{char: f"$\\{unicodedata.name(char).split()[-1].lower()}$" for char in "αβγδκμρστχ"},
}
PRINTABLE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿŒœ]")
GLYPH_WIDTHS = {"., ": 0.36, "-():;'[]fijlrst": 0.43, "0123456789acegoz": 0.54, "_bdhknpquvxy": 0.6}
GLYPH_WIDTHS |= {"−ABCDEFGHIJKLNOPQRSTUVXYZw": 0.84}
"""Upper bounds in ems, for Computer Modern at 8 points. Any other glyph counts as 1.1."""
SHORT_NUMBER = re.compile("−?[0-9.]{1,8}")
EXPONENT = re.compile("e-0*([0-9]+)$")
DIGITS = ["Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine"]
PART = r"""\begin{center}\scriptsize\setlength{\tabcolsep}{0.4em}
%s\end{center}
"""
FLOAT = r"""\begin{table}
\centering
%s
\smallskip\%s\setlength{\tabcolsep}{0.4em}
%s\end{table}
"""
TABULAR = r"""\begin{tabular}{%s}
\toprule
%s \\
\midrule
%s
\bottomrule
\end{tabular}
"""


def escape_text(text: str) -> str:
    """Return `text` as LaTeX. A character that pdfLaTeX lacks is written as its code point."""
    words = unicodedata.normalize("NFC", text).split()
    chunked = (textwrap.wrap(word, 4) if len(word) > MAX_WORD_LENGTH else [word] for word in words)
    return " ".join(r"\penalty500{}".join(map(_escape_chars, chunks)) for chunks in chunked)


def format_table(columns: Sequence[Column], caption: str = "") -> str:
    """Return `columns` as `tabular` environments that each fit a page.

    Each one repeats the key columns, and has an estimate together with its interval. Empty columns
    are dropped, and `caption` becomes a comment.
    """
    blocks = [f"% {' '.join(caption.split())}"]
    for group in _split_columns([_Column(column) for column in columns if any(column.cells)]):
        blocks += (PART % tabular for tabular in _format_tabulars(group, LINES_PER_PAGE))
    return "\n".join(blocks)


def format_float(columns: Sequence[Column], caption: str, label: str) -> str | None:
    """Return `columns` as a `table` float, or None if they are too wide for one.

    Rows that exceed a page continue in a further float.
    """
    for size, page_width, max_column_width, max_lines in FLOAT_LAYOUTS:
        group = [_Column(column, max_column_width) for column in columns if any(column.cells)]
        if group and sum(column.width for column in group) <= page_width:
            caption = textwrap.shorten(caption, MAX_CAPTION_LENGTH, placeholder="…")
            label = "-".join(re.findall("[A-Za-z0-9]+", label))
            first = rf"\caption{{{escape_text(caption)}}}\label{{tab:{label}}}"
            captions = chain([first], repeat(r"\caption{Continued.}"))
            tabulars = _format_tabulars(group, max_lines)
            return "".join(FLOAT % (next(captions), size, tabular) for tabular in tabulars)
    return None


def format_macros(values: Iterable[tuple[str, str]]) -> str:
    """Define a command for each (label, number) in `values`: `gain lm-2b` gives `\\GainLmTwoB`."""
    definitions: dict[str, str] = {}
    for label, value in values:
        tokens = re.findall("[A-Za-z]+|[0-9]", label)
        name = "".join(DIGITS[int(t)] if t.isdigit() else t.capitalize() for t in tokens)
        while name in definitions:
            name += "X"
        definitions[name] = rf"\newcommand{{\{name}}}{{\ensuremath{{{value}}}}}  % {label}"
    return "".join(f"{line}\n" for line in definitions.values())


class _Column:
    """A formatted column. Each cell is a list of lines, so that it can continue on a new page."""

    def __init__(self, column: Column, max_width: float = MAX_COLUMN_WIDTH) -> None:
        self.kind, self.is_key = column.kind, column.is_key
        distinct = sorted(set(column.cells))  # a set's order would decide ties in width
        # A p-value has one digit before its point, and other numbers have equally many after it.
        self.alignment = "l" if self.kind in ("text", "p") else "r"
        if self.kind == "interval":
            formatted = _align_intervals(distinct)
            ends = zip(*(cell.split(INTERVAL_SEPARATOR) for cell in distinct if cell), strict=True)
            cell_width = 1.5 + sum(max(map(_measure_text, side)) for side in ends)
        elif self.kind == "p":
            formatted = {cell: [EXPONENT.sub(r"$\\times10^{-\1}$", cell)] for cell in distinct}
            cell_width = max(_measure_text(cell) + 1.6 * ("e" in cell) for cell in distinct)
        else:
            cell_width = max(map(_measure_text, distinct))
            line_width = max_width if self.kind == "text" else MAX_COLUMN_WIDTH
            cell_width = min(cell_width, line_width)
            formatted = {cell: _format_cell(cell, line_width) for cell in distinct}
        word_width = min(max(map(_measure_text, column.heading.split()), default=0), max_width)
        text_width = max(MIN_COLUMN_WIDTH, cell_width, word_width)
        self.width = COLUMN_GAP + text_width
        heading_lines = r"\\".join(map(_escape_chars, _wrap_text(column.heading, text_width)))
        self.heading = rf"\shortstack[{self.alignment}]{{{heading_lines}}}"
        self.cells = [formatted[cell] for cell in column.cells]


def _align_intervals(cells: Iterable[str]) -> dict[str, list[str]]:
    """Format each interval in `cells` as `[low, high]`, with its upper end padded to one width."""
    ends = {cell: cell.split(INTERVAL_SEPARATOR) for cell in cells if cell}
    widest = max((high for _, high in ends.values()), key=_measure_text)
    formatted = {"": [""]}
    for cell, (low, high) in ends.items():
        padded = _escape_chars(high)
        if _measure_text(high) < _measure_text(widest):
            padded = rf"\phantom{{{_escape_chars(widest)}}}\llap{{{padded}}}"
        formatted[cell] = [f"{{[}}{_escape_chars(low)}, {padded}]"]
    return formatted


def _format_tabulars(columns: Sequence[_Column], max_lines: int) -> Iterator[str]:
    """Yield `columns` as `tabular` environments of at most `max_lines` lines."""
    alignment = "".join(column.alignment for column in columns)
    header = " & ".join(column.heading for column in columns)
    lines = (
        " & ".join(line) + r" \\"
        for cells in zip(*(column.cells for column in columns), strict=True)
        for line in zip_longest(*cells, fillvalue="")
    )
    for page_lines in batched(lines, max_lines, strict=False):
        yield TABULAR % (alignment, header, "\n".join(page_lines))


def _split_columns(columns: list[_Column]) -> Iterator[list[_Column]]:
    """Yield groups of `columns` that fit the page's width, each led by the key columns.

    Row numbers lead instead if the keys are too wide, or do not identify the rows.
    """
    keys = [column for column in columns if column.is_key]
    runs: list[list[_Column]] = []  # each is a column, with its interval if it has one
    for column in columns:
        if column.kind == "interval" and runs:
            runs[-1].append(column)
        else:
            runs.append([column])
    row_count = len(columns[0].cells) if columns else 0
    keys_are_unique = len({*zip(*(map(tuple, c.cells) for c in keys), strict=True)}) == row_count
    widest = max((_sum_widths(run) for run in runs if not run[0].is_key), default=0)
    keys_fit = _sum_widths(keys) + widest <= PAGE_WIDTH
    if _sum_widths(columns) > PAGE_WIDTH and not (keys_are_unique and keys_fit):
        row_numbers = [str(index + 1) for index in range(row_count)]
        keys = [_Column(Column(("row",), "Row", row_numbers, "number"))]
    group = list(keys)
    for run in (run for run in runs if run[0] not in keys):
        if len(group) > len(keys) and _sum_widths([*group, *run]) > PAGE_WIDTH:
            yield group
            group = list(keys)
        group += run
    yield group


def _sum_widths(columns: Iterable[_Column]) -> float:
    return sum(column.width for column in columns)


@cache
def _format_cell(text: str, max_width: float) -> list[str]:
    if SHORT_NUMBER.fullmatch(text):
        return [text.replace("−", ESCAPES["−"])]
    return list(map(_escape_chars, _wrap_text(text, max_width)))


def _wrap_text(text: str, max_width: float) -> list[str]:
    """Wrap `text` at `max_width` ems. `textwrap` would count characters instead."""
    if _measure_text(text := " ".join(unicodedata.normalize("NFC", text).split())) <= max_width:
        return [text]
    lines = [""]
    for word in text.split():
        # A word that is wider than a line is broken after a hyphen, or else anywhere.
        parts = [word] if _measure_text(word) <= max_width else re.findall("[^-]+-?|-", word)
        chunks = [
            c for part in parts for c in ([part] if _measure_text(part) <= max_width else part)
        ]
        chunks[0] = f" {chunks[0]}"
        for chunk in chunks:
            if _measure_text((lines[-1] + chunk).lstrip()) > max_width:
                lines.append("")
            lines[-1] = (lines[-1] + chunk).lstrip()
    return lines


@cache
def _escape_chars(text: str) -> str:
    return "".join(_get_glyph(char)[0] for char in text)


@cache
def _measure_text(text: str) -> float:
    return sum(_get_glyph(char)[1] for char in text)


@cache
def _get_glyph(char: str) -> tuple[str, float]:
    """Return the LaTeX for `char`, and an upper bound on its width."""
    if char not in ESCAPES and not PRINTABLE.match(char):
        return f"(U+{ord(char):04X})", 5.5
    width = next((width for chars, width in GLYPH_WIDTHS.items() if char in chars), 1.1)
    return ESCAPES.get(char, char), width
