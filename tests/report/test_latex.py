"""LaTeX export escapes any text, and splits any table into parts that fit a page."""

import random
import string

from typesetting import assert_fits
from undertow.captions import Captions, TableCaptions
from undertow.report import latex
from undertow.report.columns import Column, build_columns

HEADINGS = [f"Column {index}" for index in range(20)]


def format_table(headings, rows, key_count, caption=""):
    columns = [
        Column((heading,), heading, list(cells), is_key=index < key_count)
        for index, (heading, *cells) in enumerate(zip(headings, *rows, strict=True))
    ]
    return latex.format_table(columns, caption)


def build_estimates(models, padding_count=0):
    """Return the columns of a table with a gain, its interval and a p-value for each model."""
    rng = random.Random(0)
    rows = [
        {"model": model, "n": "62", "gain": f"{gain:.6f}"}
        | dict.fromkeys(HEADINGS[:padding_count], "1234.5")
        | {"ci_low": f"{gain - 0.3:.6f}", "ci_high": f"{gain + 0.3:.6f}", "p": "7.71e-05"}
        for model in models
        for gain in [rng.uniform(-0.7, 0.7)]
    ]
    return build_columns(rows, [], Captions(percent=["gain"]), TableCaptions(estimate="gain"))


def test_interval_stays_beside_its_estimate():
    for padding_count in range(12):
        text = latex.format_table(build_estimates(["a", "b"], padding_count))
        [header] = [line for line in text.splitlines() if "Gain" in line]
        assert header.split(" & ")[2].endswith("interval}")


def test_floats_compile_and_fit(tmp_path):
    model_lists = [["lm"], [f"{'WM-' * 12}{n}" for n in range(3)], list(map(str, range(70)))]
    floats = [
        latex.format_float(
            build_estimates(models), r"50% of $x_1$ & \it " * 40, f"own/gains {index}"
        )
        for index, models in enumerate(model_lists)
    ]
    assert [text.count(r"\begin{table}") for text in floats] == [1, 1, 3]
    assert r"lm & 48.2 & {[}18.2, 78.2] & 7.71$\times10^{-5}$ & 62" in floats[0]
    assert_fits("".join(floats), tmp_path)
    assert latex.format_float(build_estimates(["lm"], 20), "Too wide", "wide") is None


def test_special_characters_are_escaped():
    expected = r"\$5 \& \textbackslash{}it\{x\} $\rho$ (U+5B57)"
    assert latex.escape_text(r"$5 & \it{x} ρ 字") == expected


def test_split_table_keeps_every_value_and_repeats_keys():
    rows = [[f"lm{row}", *(f"{column}.{row:03}" for column in range(20))] for row in range(120)]
    text = format_table(["Model", *HEADINGS], rows, key_count=1)
    assert all(f" {value} " in text for row in rows for value in row[1:])
    assert text.count("Model") == text.count(r"\begin{tabular}") > 3


def test_split_table_numbers_rows_when_keys_are_not_unique():
    rows = [["a", *[value] * 20] for value in ("0.1234", "0.5678")]
    text = format_table(["Study", *HEADINGS], rows, key_count=1)
    assert text.count("{Row}") == text.count(r"\begin{tabular}") > 1


def test_macro_names_are_unique_and_alphabetic():
    text = latex.format_macros([("gain lm-2b", "1.5"), ("gain lm_2b", "-2")])
    assert r"\GainLmTwoB}{\ensuremath{1.5}}" in text and r"\GainLmTwoBX}{\ensuremath{-2}}" in text


def test_cell_longer_than_a_page_continues_on_the_next(tmp_path):
    text = format_table(["About", "Text"], [["methods", "word " * 2000]], key_count=1)
    assert text.count("word") == 2000
    assert_fits(text, tmp_path)


def test_random_tables_compile_and_fit(tmp_path):
    rng = random.Random(0)
    alphabets = [string.printable, "mW", "ab ", "0123456789", "".join(map(chr, range(160, 1100)))]

    def generate_text(alphabet, max_length):
        return "".join(rng.choices(alphabet, k=rng.randint(1, max_length)))

    tables = []
    for _ in range(12):
        specs = [(rng.choice(alphabets), rng.choice([4, 20, 90])) for _ in range(rng.randint(1, 9))]
        headings = [generate_text(alphabet, 20) for alphabet, _ in specs]
        rows = [[generate_text(*spec) for spec in specs] for _ in range(12)]
        caption = generate_text(string.printable, 30)
        tables.append(format_table(headings, rows, rng.randint(0, 4), caption))
    assert_fits("\n".join(tables), tmp_path)


def test_padding_of_intervals_does_not_depend_on_hash_order():
    cells = [f"0.0{latex.INTERVAL_SEPARATOR}{high}.0" for high in range(99, 0, -1)]
    table = latex.format_table([latex.Column(("ci_low", "ci_high"), "CI", cells, "interval")])
    assert table.count(r"\phantom") == table.count(r"\phantom{10.0}") == 9
