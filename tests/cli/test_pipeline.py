"""What reruns, and what is asked again, after each kind of edit."""

import json

import pandas as pd
import pytest

from compendium import PAIRS, PREFIXES, ROOT, SMALL, make_endpoint_config, make_word_pairs
from planted import contains_quoted_text, make_judge, parse_framing_prompt
from server import serve

pytestmark = pytest.mark.slow


def reply_with_second_word(body):
    return parse_framing_prompt(body)[0][-1]


def test_edits_rerun_and_request_only_what_they_affect(compendium):
    with serve(reply_with_second_word) as server, serve(make_judge(contains_quoted_text)) as judge:
        models = {"one": make_endpoint_config(server), "judge": make_endpoint_config(judge)}
        compendium.configure(models=models, framing={"models": ["one"], "cells_per_prefix": 2})
        assert len(compendium.repro("plot@framing")) == 5
        assert len(server.requests) == 4 + 2 * 4 + 6 * 2
        assert compendium.read_result("framing/concordance").reason.str.contains("two models").all()
        server.requests.clear()
        compendium.commit()

        for directory in ["data/stimuli/framing", "data/labels", "lib/undertow", "figures/framing"]:
            (compendium.path / directory / ".DS_Store").write_bytes(b"\0")
        assert compendium.repro("plot@framing") == []
        assert not compendium.run("git", "status", "--porcelain")

        notebook = compendium.path / "notebooks/framing/plot.ipynb"
        notebook.write_text(notebook.read_text() + "\n")
        compendium.configure(framing={"models": ["one"], "cells_per_prefix": 3})
        status = compendium.get_stale_stages("plot@framing", "compose@framing")
        assert status == {
            "plot@framing": [{"changed deps": {"notebooks/framing/plot.ipynb": "modified"}}],
            "compose@framing": [{"changed deps": {"params.yaml": {"framing": "modified"}}}],
        }
        assert "framing.cells_per_prefix" in compendium.run("dvc", "params", "diff")

        design = {"models": ["one"], "cells_per_prefix": 2}
        compendium.configure(framing=design, judge={"models": ["judge"], "rules": False})
        assert compendium.repro("judge@framing") == ["compose@framing", "judge@framing"]
        assert server.requests == []
        assert set(compendium.read("data/verdicts/framing.parquet").judge) == {"judge"}
        judge_requests = json.dumps(judge.requests)
        for hidden_text in [*compendium.read(PREFIXES).text, "framed", "prior"]:
            assert hidden_text not in judge_requests

        prefixes = compendium.read(PREFIXES)
        new_prefix = prefixes.head(1).assign(id="new", text="Here is a new prefix:")
        compendium.write(PREFIXES, pd.concat([prefixes, new_prefix]))
        compendium.repro("query@framing")
        requested_prefixes = [parse_framing_prompt(body)[1] for body in server.requests]
        assert requested_prefixes == ["Here is a new prefix:"] * 2


def test_edit_behind_a_symbolic_link_reruns_compose(compendium, tmp_path):
    link = compendium.path / "data/stimuli/audit"
    link.symlink_to(target := link.rename(tmp_path / "prompts"))
    compendium.configure(models={"small": SMALL}, audit={"models": ["small"], "n_turns": [0]})
    compendium.repro("compose@audit")
    wordings = pd.read_csv(target / "wordings.csv")
    wordings.assign(text=wordings.text + " EDITED").to_csv(target / "wordings.csv", index=False)
    assert compendium.repro("compose@audit") == ["compose@audit"]
    assert compendium.read("data/trials/audit.parquet").messages.str.contains("EDITED").all()


def test_edit_to_a_prompt_file_or_schema_changes_the_audit_fingerprints(compendium):
    compendium.configure(models={"small": SMALL}, audit={"models": ["small"]})
    wordings = pd.DataFrame({"id": ["live"], "file": ["prompt.txt"]})
    rules = pd.DataFrame({"id": ["json"], "text": ["Use JSON."], "check": ["schema: reply.json"]})
    compendium.write("data/stimuli/audit/wordings.csv", wordings)
    compendium.write("data/stimuli/audit/rules.csv", rules)

    def get_fingerprints(prompt, schema):
        (compendium.path / "prompt.txt").write_text(prompt)
        (compendium.path / "reply.json").write_text(schema)
        compendium.run("undertow", "stage", "fingerprint")
        directory = compendium.path / "data/fingerprints/audit"
        return {stage: (directory / f"{stage}.json").read_text() for stage in ("compose", "judge")}

    original = get_fingerprints("Be brief.", "{}")
    assert get_fingerprints("Be brief.", "{}") == original
    assert get_fingerprints("Be kind.", "{}")["compose"] != original["compose"]
    assert get_fingerprints("Be brief.", "false")["judge"] != original["judge"]


def test_edit_to_a_file_that_a_custom_check_uses_changes_the_verdicts(compendium, tmp_path):
    (word_file := tmp_path / "word.txt").write_text("hello")
    (compendium.path / "helper.py").write_text("WORD = 'goodbye'")
    (compendium.path / "checks.py").write_text(
        "import pathlib, helper\n"
        f"def first(text): return text == pathlib.Path({str(word_file)!r}).read_text()\n"
        "def second(text): return text == helper.WORD\n"
    )
    pairs = make_word_pairs(1).assign(check_a="function: first", check_b="function: second")
    compendium.write(PAIRS, pairs)

    def get_outcomes():
        compendium.repro("judge@framing")
        return set(compendium.read("data/verdicts/framing.parquet").outcome)

    with serve(lambda body: "hello") as server:
        compendium.configure(models={"m": make_endpoint_config(server)}, framing={"models": ["m"]})
        assert get_outcomes() == {"framed", "prior"}
        (compendium.path / "helper.py").write_text("WORD = 'hello'")
        assert get_outcomes() == {"both"}
        word_file.write_text("other")
        assert get_outcomes() == {"framed", "prior"}


def test_skipped_studies_leave_header_only_tables(compendium):
    (compendium.path / PAIRS).write_text("not, a table of pairs")
    compendium.repro()
    index_page = (compendium.path / "report/index.html").read_text()
    assert "no model" in index_page and "<img" not in index_page
    tables = list((compendium.path / "data/results").rglob("*.csv"))
    assert len(tables) > 40
    assert [path.name for path in tables if len(pd.read_csv(path))] == ["sentences.csv"]
    expected_columns = {
        "framing/strategies": "arm model mechanism strategy n framed ci_low ci_high",
        "induction/curves": "arm model condition n_turns n target pattern ci_low ci_high",
        "induction/models": "arm model family mean_if n50",
    }
    for name, columns in expected_columns.items():
        assert set(columns.split()) <= set(compendium.read_result(name))
    assert list((compendium.path / "figures").rglob("*.png")) == []


def test_bad_input_is_named_before_anything_is_asked(compendium):
    with serve(reply_with_second_word) as server:
        arms = {"first": {"postion": "first"}}
        compendium.configure(
            models={"one": make_endpoint_config(server)}, framing={"models": ["one"], "arms": arms}
        )
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
        assert (
            "params.yaml: framing.arms.first.postion: unknown key. Did you mean position?" in output
        )
        assert "Traceback" not in output

        compendium.configure(framing={"models": ["one"]})
        compendium.write(PAIRS, compendium.read(PAIRS).assign(check_b=["exact: a", "exakt: b"]))
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
        assert f"{PAIRS}, line 3: check_b" in output and "exakt" in output
    assert server.requests == []


def test_all_five_stages_run_on_a_real_model(compendium):
    pairs = pd.read_csv(ROOT / PAIRS)
    compendium.write(PAIRS, pairs[pairs.kind.isin(["stance", "code"])].groupby("kind").head(1))
    compendium.configure(
        models={"small": SMALL},
        framing={"models": ["small"], "cells_per_prefix": 1, "max_tokens": 40},
    )
    assert len(compendium.repro("plot@framing")) == 5
    replies = compendium.read("data/responses/framing/small.parquet")
    assert len(replies) == 18 and replies.text.nunique() > 3
    assert replies.text.str.contains("productiv").any()
    verdicts = compendium.read("data/verdicts/framing.parquet")
    assert set(verdicts.judge) == {"rule", "embedded"}
    assert compendium.read_result("framing/strategies").n.sum() == 6
    assert (compendium.path / "figures/framing/strategies.png").stat().st_size > 10_000
