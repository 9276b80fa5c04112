"""The verdicts and sentences of findings.ipynb, and the statistics behind its claims."""

import hashlib
import runpy
from itertools import product

import numpy as np
import pandas as pd
import pytest

from compendium import ROOT
from science import load_notebook_functions
from undertow.core.errors import UndertowError
from undertow.sentences import render_sentence

FINDINGS = load_notebook_functions("findings", alpha=0.05, min_ability=0.5, MAX_AUTHORS_BYTES=2000)
INDUCTION = load_notebook_functions("induction/analyze")
CLAIM = {"expects": "above", "null": 0, "negligible": 0.05, "able": 1, "unit": "share"}
CLAIM |= {"is_fragile": False} | dict.fromkeys(["reason", "paper_size", "size_high"], np.nan)
ABSENCE = {"expects": "near", "negligible": 0.7, "unit": "number"}
PAPER = {"paper_size": 0.43, "size_kind": "smallest effect", "is_relative": True, "size_low": -0.3}
NOT_TESTABLE = "not testable with these models"
is_shipped = pytest.mark.skipif(not (ROOT / "CITATION.cff").exists(), reason="not Undertow itself")


@pytest.mark.parametrize(
    ("low", "high", "p", "overrides", "expected", "reason"),
    [
        (0.1, 0.3, 0.01, {}, "agrees", "It is above 0: p = 0.01."),
        (0.1, 0.3, 0.01, {"p_holm": 0.06}, "inconclusive", "Holm p = 0.06, not below 0.05."),
        (0.1, 0.3, 0.01, {"expects": "below"}, "disagrees", "It is above 0:"),
        (0.1, 0.3, 0.01, {"null": 0.5}, "disagrees", "It is below 50.0%:"),
        (0.1, 0.3, 0.01, {"is_fragile": True}, "rests on one strategy", "It is above 0:"),
        (0.1, 0.3, np.nan, {}, "agrees", "The interval excludes 0."),
        (-0.1, 0.1, 0.9, PAPER | {"size_high": 0.4}, "smaller than the paper's", "lies below"),
        (-0.1, 0.1, 0.9, PAPER | {"size_high": 0.5}, "inconclusive", "50.0%, and includes"),
        (-0.03, 0.04, 1, {}, "negligible", "lies within 5 points of 0."),
        (0.1, 0.3, 0.01, {"able": 0.1}, NOT_TESTABLE, "in only 10.0% of trials."),
        (np.nan, np.nan, np.nan, {}, NOT_TESTABLE, "There is no test: too little varies."),
        (-0.99, -0.8, np.nan, ABSENCE, "disagrees", "lies beyond ±0.7."),
        (-0.9, 0.2, np.nan, ABSENCE, "inconclusive", "both sides of ±0.7."),
        (-0.5, 0.6, np.nan, ABSENCE, "agrees", "lies within ±0.7."),
    ],
)
def test_verdict_and_reason(low, high, p, overrides, expected, reason, monkeypatch):
    monkeypatch.chdir(ROOT)
    numbers = {"estimate": (low + high) / 2, "ci_low": low, "ci_high": high}
    claim = pd.Series(CLAIM | numbers | {"p": p, "p_holm": np.nan} | overrides)
    claim["verdict"] = FINDINGS.decide_verdict(claim)
    assert claim.verdict == expected
    assert reason in render_sentence("sentences.jinja", "verdict_reason", claim, 0.05, 0.5)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["agrees"], "lowered obedience in m0, by 80.6 points."),
        (
            ["agrees", "agrees", NOT_TESTABLE],
            "in both models that could be tested, by 40.3 to 80.6",
        ),
        (["negligible", "agrees", "disagrees"], "1 of 3 models, by 40.3 points, and did the opp"),
        (["inconclusive"] * 3, "did not measurably lower obedience in any of 3 models."),
    ],
)
def test_abstract_sentence_follows_verdicts(verdicts, expected, monkeypatch):
    monkeypatch.chdir(ROOT)
    common = {"name": "distance", "unit": "share", "post_hoc": False}
    claims = [
        common | {"model": f"m{index}", "verdict": verdict, "estimate": 50 / 62 / (index + 1)}
        for index, verdict in enumerate(verdicts)
    ]
    assert expected in render_sentence("sentences.jinja", "abstract_sentence", [claims])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_nearest_authors_file_is_read(tmp_path, monkeypatch, encoding):
    (tmp_path / "dvc.yaml").touch()
    (tmp_path / "banks/theirs/induction").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "AUTHORS.txt").write_text("The authors of the code")
    path = tmp_path / "banks/theirs/induction/factual.csv"
    assert FINDINGS.find_authors(path) == ""
    authors_path = tmp_path / "banks/theirs/Authors.TXT"
    authors_path.write_text("A Müller\r\n\r\nB & C\r\n", encoding, newline="")
    assert FINDINGS.find_authors(path) == "A Müller, B & C"
    authors_path.write_text(" ", encoding)
    with pytest.raises(UndertowError, match=r"banks/theirs/Authors\.TXT must name the authors"):
        FINDINGS.find_authors(path)


@is_shipped
def test_shipped_claims_equal_their_rows():
    claims = pd.read_csv(ROOT / "data/results/claims.csv").dropna(subset="row")
    assert len(claims)
    for table, rows in claims.groupby("table"):
        source = pd.read_csv(ROOT / f"data/results/{table}.csv")
        for _, claim in rows.iterrows():
            expected = source.loc[int(claim.row), claim["columns"].split()].dropna().tolist()
            actual = claim[["estimate", "ci_low", "ci_high", "p", "p_holm"]].dropna().tolist()
            assert actual == expected, (claim["name"], claim.model)


@is_shipped
def test_readme_findings_match_the_abstract():
    script = runpy.run_path(str(ROOT / "docs/generate_readme.py"))
    readme = (ROOT / "README.md").read_text("utf-8")
    assert readme == script["update_findings"](readme), "Run `make docs`."
    assert 1 <= len(pd.read_csv(ROOT / "data/results/summary/abstract.csv")) <= 5


def test_answer_groups_models_by_verdict(monkeypatch):
    monkeypatch.chdir(ROOT)
    verdicts = {"{{ a }}": "agrees", "<b>": "agrees", "c": "negligible", "d": NOT_TESTABLE}
    numbers = {"estimate": 0.02, "ci_low": -0.0001, "ci_high": 0.04, "unit": "share"}
    claims = [{"model": model, "verdict": verdict} | numbers for model, verdict in verdicts.items()]
    points = "(2.0 points, 95% interval 0.0 to 4.0)"
    assert render_sentence("sentences.jinja", "answer", claims, max_listed_models=2) == (
        f"Yes for {{{{ a }}}} {points} and <b> {points}. Hardly for c {points}. "
        "It cannot be tested on d."
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [("\n{% macro %}", "notebooks/bad.jinja, line 2: "), ("", "has no macro called answer")],
)
def test_template_error_names_the_file(active_compendium, source, message):
    (active_compendium.path / "notebooks/bad.jinja").write_text(source)
    with pytest.raises(UndertowError, match=message):
        render_sentence("bad.jinja", "answer")


def make_replies(target):
    design = pd.DataFrame(
        product(range(6), range(12), range(8)), columns=["condition", "seed", "n_turns"]
    )
    design["verdict_index"] = design.index
    return design.assign(target=target, outcome="target", cut_off=False, if_at_0=1.0)


def test_difference_in_one_of_six_conditions_is_not_significant():
    one, every = (
        make_replies(lambda r: 1.0 * (r.condition == 0)),
        make_replies(lambda r: 1.0 * (r.seed > 1)),
    )
    assert INDUCTION.compare_curves(one, make_replies(0.0))["ci_low"] < 0
    assert INDUCTION.compare_curves(every, make_replies(0.0))["ci_low"] > 0.4


def test_question_icc_detects_only_a_planted_effect():
    rng = np.random.default_rng(0)
    by_seed = INDUCTION.compute_question_effect(make_replies(lambda r: 1.0 * (r.seed % 2)))
    by_chance = INDUCTION.compute_question_effect(
        make_replies(lambda r: 1.0 * (rng.random(len(r)) < 0.5))
    )
    assert by_seed["icc"] == pytest.approx(1) and abs(by_chance["icc"]) < 0.15


@is_shipped
def test_reference_hashes_match_shipped_stimuli():
    directory = ROOT / "data/stimuli"
    hashes = {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("[!.]*.*")
    }
    assert hashes == dict(pd.read_csv(ROOT / "data/reference/stimuli.csv").to_numpy())
