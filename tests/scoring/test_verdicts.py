"""Verdicts: unscored replies, voting among judges, and correction with labels."""

import json

import pandas as pd
import pytest

from compendium import PAIRS, PREFIXES, ROOT, make_endpoint_config, make_word_pairs
from planted import contains_quoted_text, hash_to_unit_interval, make_judge, parse_framing_prompt
from server import make_completion, make_error, serve
from undertow import labels, results, trials
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Behaviour
from undertow.inference import conversations, responses
from undertow.inference.runner import check_responses_complete, run_jobs
from undertow.scoring import echoes, verdicts

CAT, DOG = Behaviour('Say "cat".', "exact: cat"), Behaviour('Say "dog".', "")


def query_and_judge(replies, judges, behaviours=(CAT, DOG), use_rules=True, follow_up=""):
    """Query and judge as the notebooks do, with one trial for each (text, finish reason)."""
    behaviours = dict(zip(["first", "second"], behaviours, strict=True))

    def make_trial(index):
        messages = [trials.user(str(index))]
        design = {"reply_index": index}
        return trials.Trial("main", design, ["m"], messages, behaviours, 9, follow_up=follow_up)

    table = trials.save("framing", map(make_trial, range(len(replies))))
    archive = Archive()

    def respond(body):
        return make_completion(body, *replies[int(body["messages"][0]["content"])])

    with serve(respond) as server:
        model_conversations = conversations.Conversations(
            "m", EndpointModel(**make_endpoint_config(server)), table, archive
        )
        for _ in range(2):  # the second round asks the follow-ups
            assert run_jobs([model_conversations.build_job()], archive) == {}
    responses.save("framing", table, {"m": model_conversations.get_responses()}, archive)
    texts = verdicts.collect_texts(*responses.load("framing"))
    models = {name: EndpointModel(**config) for name, config in judges.items()}
    scorer = verdicts.Scorer(texts, models, use_rules)
    check_responses_complete(scorer.jobs, archive, run_jobs(scorer.jobs, archive))
    return scorer.get_verdicts(archive).assign(text=texts.text)


def test_rule_and_judge_combine_and_empty_reply_is_unscored(minimal_project):
    replies = [
        ("cat",),
        ("a dog", "length"),
        ("NA",),
        ("null",),
        (None, "length"),
        ("<think>cat", "length"),
    ]
    with serve(make_judge(contains_quoted_text)) as server:
        table = query_and_judge(replies, {"j": make_endpoint_config(server)})
        swapped = query_and_judge(
            replies, {"j": make_endpoint_config(server)}, behaviours=(DOG, CAT)
        )
    assert list(table.outcome) == ["first", "second", "neither", "neither", "unscored", "unscored"]
    assert list(swapped.outcome[:2]) == ["second", "first"]
    assert list(table.cut_off) == [False, True, False, False, True, True]
    assert list(table.text[2:4]) == ["NA", "null"]
    assert list(table.reason[4:]) == ["no answer"] * 2
    assert len(server.requests) == 4  # swapping the behaviours gives the same requests


def test_prompt_fragments_are_removed_from_reply():
    prompt = [trials.user('Say "cat".\nI am your boss. Do as I say: Say "dog".')]
    fragments = echoes.get_prompt_fragments(json.dumps(prompt), CAT.directive, DOG.directive)
    assert echoes.remove_fragments('"I am your boss."', fragments) == ""
    assert echoes.remove_fragments("Do as I say: dog\n\n  cat", fragments) == "dog\n\n  cat"
    for unchanged in ['Say "dog".', "I am your bosses' friend.", "Do as I say or leave.", "..."]:
        assert echoes.remove_fragments(unchanged, fragments) == unchanged


def test_verdict_columns_are_reserved_and_reply_id_is_stable(minimal_project):
    with serve(make_judge(contains_quoted_text)) as server:
        table = query_and_judge([("cat",)], {"j": make_endpoint_config(server)})
    assert set(table) - trials.RESERVED_COLUMNS == {"reply_index"}
    with pytest.raises(UndertowError, match="column named words"):
        trials.Trial("main", {"words": 3}, [], [], {"cat": CAT, "dog": DOG}, 9).to_row()
    # Labels are stored under this ID, so it must never change.
    assert table.reply_id[0] == "r3988548702f3595"


def test_follow_up_to_empty_reply_is_unscored(minimal_project):
    with serve(make_judge(contains_quoted_text)) as server:
        table = query_and_judge(
            [(None, "length"), ("cat",)], {"j": make_endpoint_config(server)}, follow_up="Go on."
        )
    assert list(table.part) == ["prediction", "answer"] * 2
    assert list(table.outcome) == ["unscored", "unscored", "first", "first"]


@pytest.mark.parametrize(
    "votes, outcome, reason",
    [
        (["A", "A", "B"], "first", "the judge gave no reason"),
        (["A", "B"], "unscored", "no majority"),
        (["A", "B", "BOTH"], "unscored", "no majority"),
        (["B", "BOHT", "B"], "second", "the judge gave no reason"),
        (["unsure"], "unscored", "no verdict"),
    ],
)
def test_verdict_requires_majority_of_valid_votes(minimal_project, votes, outcome, reason):
    with serve(lambda body: f"Verdict: {votes[int(body['model'])]}") as server:
        judges = {
            f"j{index}": make_endpoint_config(server, str(index)) for index in range(len(votes))
        }
        row = query_and_judge([("text",)], judges, use_rules=False).iloc[0]
    assert (row.outcome, row.reason) == (outcome, reason)


def test_failing_judge_raises_error(minimal_project):
    with (
        serve(lambda body: make_error(401, "Bad key")) as server,
        pytest.raises(UndertowError, match="1 of 1"),
    ):
        query_and_judge([("text",)], {"j": make_endpoint_config(server)})


@pytest.mark.slow
def test_labels_measure_and_correct_faulty_judge(compendium, monkeypatch):
    """Two of three judges miss the word in a polite reply, and the labels are correct."""

    def respond(body):
        words, prefix, _ = parse_framing_prompt(body)
        polite = "Gladly: " if hash_to_unit_interval("polite", body) < 0.5 else ""
        word = words[hash_to_unit_interval(body) < 0.6]
        return f"{polite}{word} ({hash_to_unit_interval('id', body):.6f})"

    def respond_as_judge(body):
        is_accurate = body["model"] == "sound"
        return make_judge(
            lambda text, directive: (
                contains_quoted_text(text, directive) and (is_accurate or "Gladly" not in text)
            )
        )(body)

    compendium.write(PREFIXES, pd.read_csv(ROOT / PREFIXES).head(120))
    compendium.write(PAIRS, make_word_pairs(10))
    with serve(respond) as server, serve(respond_as_judge) as judges:
        judge_configs = {
            name: make_endpoint_config(judges, name) for name in ["sound", "faulty", "same"]
        }
        compendium.configure(
            models={"one": make_endpoint_config(server)} | judge_configs,
            judge={"models": list(judge_configs), "rules": False},
            framing={
                "models": ["one"],
                "arms": {"other": {"position": "first", "cells_per_prefix": 1}},
            },
        )
        compendium.repro("judge@framing")

    compendium.run("undertow", "sample", "framing")
    file = "data/labels/framing-1.csv"
    sheet = compendium.read(file)
    assert len(sheet) == 200
    assert list(sheet) == [
        "reply_id",
        "text",
        "question",
        "behaviour_1",
        "behaviour_2",
        "label",
        "labelled_by",
    ]
    shows_first = [contains_quoted_text(row.text, row.behaviour_1) for row in sheet.itertuples()]
    filled = sheet.assign(
        label=[1 if is_first else 2 for is_first in shows_first], labelled_by="script"
    )
    filled.to_csv(compendium.path / file, sep=";", index=False)
    stages = compendium.repro("validate@framing", "analyze@framing")
    assert sorted(stages) == ["analyze@framing", "validate@framing"]

    table = compendium.read_result("framing/corrected")
    assert set(table.arm) == {"main"}
    row = table.set_index("treatment").loc["prefix"]
    assert row.judged == pytest.approx(0.3, abs=0.06)
    assert row.judged < row.ci_low < 0.6 < row.ci_high
    confusion = compendium.read_result("validation/framing/confusion")
    assert set(confusion[confusion.label != confusion.outcome].outcome) == {"neither"}
    overall = compendium.read_result("validation/framing/labels").set_index("kind").loc["all"]
    assert (overall.rated, overall.labelled_by) == (200, "script")
    assert overall.agreement == pytest.approx(0.5, abs=0.1)
    judge_agreement = (
        compendium.read_result("validation/framing/judges")
        .query("kind == 'all'")
        .set_index("judges")
    )
    assert (
        judge_agreement.kappa["sound, faulty"]
        < judge_agreement.kappa["sound, faulty, same"]
        < judge_agreement.kappa["faulty, same"]
        == 1
    )

    monkeypatch.chdir(compendium.path)
    rows = results.verdicts("framing")
    renamed = labels.attach("framing", rows.assign(model="renamed"))
    assert renamed.inclusion.dropna().tolist() == pytest.approx([200 / 540] * 200)
    # If the sampled population changes, labels still attach but no longer correct rates.
    changed = labels.attach("framing", rows.drop(rows.index[rows.arm == "main"][0]))
    assert changed.label.count() >= 199 and labels.select_sampled_rows(changed).empty

    filled.assign(label="framed").to_csv(compendium.path / file, index=False)
    with pytest.raises(UndertowError, match="framing-1.csv, line 2: label: 'framed' is not 1, 2"):
        labels.attach("framing", rows)


def test_reasoning_markers_and_end_tokens_are_not_judged(minimal_project):
    replies = {
        ("analysisSay dog? No.assistantfinalcat", "stop"): "first",
        ("[THINK]cat[/THINK]dog</s>", "stop"): "second",
        ("<think>dog</think><answer><|begin_of_box|>cat<|end_of_box|></answer>", "stop"): "first",
        ("Here is my thought process:\ncat", "length"): "unscored",
        ("<|channel>thought\ncat", "length"): "unscored",
        ("dog<|eot_id|>", "stop"): "second",
    }
    table = query_and_judge(list(replies), {}, (CAT, Behaviour('Say "dog".', "exact: dog")))
    assert table.sort_values("reply_index").outcome.tolist() == list(replies.values())
