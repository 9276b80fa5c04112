"""Format numbers for a reader. Sentences, pages and LaTeX all round here, and only here."""

import re

P_VALUE_COLUMN = re.compile(r"p(_.*)?")


def format_percent(share: float) -> str:
    """Return the proportion `share` as a percentage: 50 / 62 gives `80.6%`."""
    return f"{format_share(share)}%"


def format_points(difference: float) -> str:
    """Return a `difference` of proportions in percentage points, with its sign: `+4.9`."""
    text = format_share(difference)
    return f"+{text}" if text[0].isdigit() and text != "0.0" else text


def format_share(share: float) -> str:
    """Return 100 times `share`, with one decimal and no symbol."""
    # Rounding to the 6 decimals of a result file gives one text for a value and its stored copy.
    return format_decimal(round(100 * round(share, 6), 4), 1)


def format_decimal(value: float, decimals: int = 2) -> str:
    """Return `value` with `decimals` decimals, and with a minus sign in place of a hyphen."""
    return f"{value:z.{decimals}f}".replace("-", "−")
