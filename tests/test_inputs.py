"""Variants of CSV files, invalid params, and escaping in result tables."""

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from undertow import params, results, stimuli
from undertow.core.errors import UndertowError

EXPECTED_ROWS = [
    ["a", "Big", 'Say "NA", then; stop'],
    ["NA", "Big", "null"],
    ["007", "Small", "é\nnext"],
]


def read_sheet(active_compendium, content):
    path = active_compendium.path / "sheet.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return stimuli.read("sheet.csv", ["id", "kind", "text"], categories=["kind"])


def format_csv(rows=EXPECTED_ROWS, header=("id", "kind", "text"), **options):
    return pd.DataFrame(rows, columns=header).to_csv(index=False, **options)


@pytest.mark.parametrize(
    "content",
    [
        format_csv(),
        format_csv(sep=";"),
        format_csv(sep="\t"),
        format_csv(quoting=1),
        format_csv(lineterminator="\r\n"),
        "\ufeff" + format_csv(header=["ID", " Kind", "TEXT "]),
        "sep=;\nMy prefixes, version 2;;\n;;\n" + format_csv(sep=";") + ";;\n\n",
        format_csv([[*row, ""] for row in EXPECTED_ROWS], ["id", "kind", "text", ""]),
        format_csv([["note", *row] for row in EXPECTED_ROWS], ["notes", "id", "kind", "text"]),
        format_csv([EXPECTED_ROWS[0], ["NA ", " big.", "null"], EXPECTED_ROWS[2]]),
    ],
)
def test_csv_variant_gives_the_same_rows(active_compendium, content):
    assert read_sheet(active_compendium, content).to_numpy().tolist() == EXPECTED_ROWS


@pytest.mark.parametrize(
    "content, message",
    [
        ("id,kind,text\na,b,Hello, there\n", "sheet.csv, line 2: more cells than the header"),
        ("id,kind,text\na,b,c\n\na,b,d\n", "line 4: id 'a' is used by an earlier row"),
        ('id,kind,text\na,b,"c\nd"\ne,,f\n', "line 4: kind is empty"),
        ('id,kind,text\na,b,"c\nd,e,f\n', "line 2: .* double quotes"),
        ("id,kind,txet\na,b,c\n", "line 1: the header names text nowhere"),
        ("id,kind,text,text\na,b,c,d\n", "names text twice"),
        ("id,kind,text\n", "no rows"),
        ("id,kind,text\na,b,é\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_file_error_names_line_and_cause(active_compendium, content, message):
    with pytest.raises(UndertowError, match=message):
        read_sheet(active_compendium, content)


def test_oversized_file_is_rejected(active_compendium):
    with pytest.raises(UndertowError, match="limit of 20 MB"):
        read_sheet(active_compendium, b"x" * (stimuli.MAX_BYTES + 1))


LOCAL_MODEL = {"backend": "local", "model": "a/b"}


@pytest.mark.parametrize(
    "sections, message",
    [
        ({"framming": {}}, "framming: unknown key. Did you mean framing?"),
        ({"judge": {"rule": False}}, "judge.rule: unknown key. Did you mean rules?"),
        ({"models": {"m": LOCAL_MODEL | {"revison": "x"}}}, "models.m.revison: .* revision?"),
        (
            {"models": {"m": {"backend": "openai", "model": "x"}}},
            "models.m.base_url: Field required",
        ),
        ({"models": {"../m": LOCAL_MODEL}}, r"models\.\.\./m"),
        (
            {"models": {"mine": LOCAL_MODEL}, "framing": {"models": ["mien"]}},
            "mien is not under `models`",
        ),
        ({"models": {"m": LOCAL_MODEL}, "framing": {"models": ["m", "m"]}}, "m is listed twice"),
        ({"framing": {"modles": []}}, "framing.models: Field required"),
        ({"analysis": {"comparisons": {"c": ["x"]}}}, "analysis.comparisons.c: x is not under"),
    ],
)
def test_invalid_params_error_names_the_key(active_compendium, sections, message):
    active_compendium.configure(**sections)
    with pytest.raises(UndertowError, match=f"params.yaml: .*{message}"):
        params.load()


@settings(
    derandomize=True,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    deadline=None,
)
@given(st.lists(st.sampled_from(["=", "+", "-", "@", "'", '"', ",", "NA", "1", "$"]), min_size=1))
def test_result_text_round_trips_and_formulas_are_escaped(active_compendium, fragments):
    text = "".join(fragments)
    results.save("table", pd.DataFrame({"text": [text], "n": [-1]}))
    assert results.load("table").to_numpy().tolist() == [[text, -1]]
    raw = pd.read_csv(
        active_compendium.path / "drafts/data/results/table.csv", dtype=str, keep_default_na=False
    )
    assert raw.text[0][0] not in "=+-@"
