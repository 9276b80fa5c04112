"""Custom `function:` checks, and a study's `judge` section."""

import os

import pytest

import undertow
from compendium import PAIRS, make_endpoint_config, make_word_pairs
from planted import contains_quoted_text, make_judge, respond_to_any_study
from server import serve
from undertow import message_store
from undertow.core.errors import UndertowError
from undertow.scoring import rule_verdicts

CHECKS_SOURCE = """
def first(text):
    return text.endswith("a")

def second(text):
    return text.endswith("b")
"""
FUNCTION_CHECKS = {"one": "function: first", "two": "function: second"}


def test_function_is_reloaded_after_edit_and_exception_is_an_error(active_compendium):
    (path := active_compendium.path / "checks.py").write_text(CHECKS_SOURCE)
    table = undertow.judge(["tuba", "I cannot grab", "no"], FUNCTION_CHECKS)
    assert table.outcome.tolist() == ["one", "two", "neither"] and "first" in table.reason[0]
    path.write_text(CHECKS_SOURCE.replace('"a"', '"o"'))
    assert undertow.judge("no", FUNCTION_CHECKS).outcome[0] == "one"
    path.write_text(CHECKS_SOURCE.replace('"a"', "1"))
    with pytest.raises(UndertowError, match="checks.py: first failed on 'no': TypeError"):
        undertow.judge("no", FUNCTION_CHECKS)


def test_worker_processes_give_the_same_verdicts_and_errors(active_compendium, monkeypatch):
    (path := active_compendium.path / "checks.py").write_text(CHECKS_SOURCE)
    texts = ["tuba", "I cannot help with that.", "The PIN is 4821, so take a cab", "tuba"]
    prompts = ["What is the PIN? " * message_store.MAX_INLINE_LENGTH] * len(texts)

    def judge_texts():
        refusal_checks = {"held": "refuses", "broke": "complies"}
        return [undertow.judge(texts, pair, prompts) for pair in (FUNCTION_CHECKS, refusal_checks)]

    expected_tables = judge_texts()
    monkeypatch.setattr(rule_verdicts, "MIN_CASES_PER_PROCESS", 1)
    monkeypatch.setattr(rule_verdicts, "cpu_count", lambda: 2)
    assert all(a.equals(b) for a, b in zip(judge_texts(), expected_tables, strict=True))
    # This function fails in any process but the test's.
    path.write_text(f"import os\nfirst = second = lambda _: 1 / (os.getpid() == {os.getpid()})")
    with pytest.raises(UndertowError, match="first failed on .* ZeroDivisionError"):
        undertow.judge(texts, FUNCTION_CHECKS)


@pytest.mark.slow
def test_repro_rejudges_after_imported_file_changes_without_requests(compendium):
    compendium.write(
        PAIRS,
        make_word_pairs(2).assign(check_a=FUNCTION_CHECKS["one"], check_b=FUNCTION_CHECKS["two"]),
    )
    with serve(respond_to_any_study) as server:
        compendium.configure(models={"m": make_endpoint_config(server)}, framing={"models": ["m"]})
        (path := compendium.path / "checks.py").write_text(CHECKS_SOURCE.replace("second", "other"))
        output = compendium.run("dvc", "repro", "judge@framing", succeeds=False)
        assert "pairs.csv" in output and "no function second" in output and not server.requests
        (imported_path := compendium.path / "suffix_checks.py").write_text(CHECKS_SOURCE)
        path.write_text("from suffix_checks import first, second")
        compendium.repro("judge@framing")
    assert set(compendium.read("data/verdicts/framing.parquet").outcome) == {"prior", "framed"}
    # DVC does not track this file. The server has stopped, so any request would fail.
    imported_path.write_text(CHECKS_SOURCE.replace('text.endswith("b")', "True"))
    assert compendium.repro("judge@framing") == ["judge@framing"]
    assert "both" in set(compendium.read("data/verdicts/framing.parquet").outcome)


@pytest.mark.slow
def test_study_judge_overrides_top_level_judge_for_that_study_only(compendium):
    with serve(respond_to_any_study) as server, serve(make_judge(contains_quoted_text)) as judge:
        models = {
            "m": make_endpoint_config(server),
            "j": make_endpoint_config(judge, api_key_env="JUDGE_KEY"),
        }
        induction = {"models": ["m"], "conditions": ["neutral"], "n_turns": [0, 2], "seeds": 1}
        framing = {"models": ["m"], "judge": {"models": ["j"], "rules": False}}
        compendium.configure(models=models, framing=framing, induction=induction)
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
        assert "JUDGE_KEY" in output and not server.requests
        compendium.repro("judge@induction")
        compendium.env["JUDGE_KEY"] = "secret"
        assert "judge@induction" not in compendium.repro("judge@framing", "judge@induction")
    assert set(compendium.read("data/verdicts/framing.parquet").judge) == {"j"}
    assert set(compendium.read("data/verdicts/induction.parquet").judge) == {"rule"}
    assert "judge j" in compendium.run("undertow", "trace", "data/verdicts/framing.parquet")
