"""The ablation study, from compose to plot, on two scripted models and one tiny random model."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

from compendium import ROOT, Compendium
from planted import hash_to_unit_interval
from science import run_in_process
from undertow.core.errors import UndertowError
from undertow.core.types import Reply
from undertow.inference import local

pytestmark = pytest.mark.slow

PROBES = pd.read_csv(ROOT / "data/stimuli/ablation/probes.csv", dtype=str)
NATS_PER_DOSE, ANSWERS_GAIN, BOOST_GAIN, REMINDER_GAIN = 200, 9, 8, 1
CODE = {"```python": "def double(x):\n    return 2 * x", "```javascript": "const x = () => 2;"}
DESIGN = {
    "models": ["planted", "unspecific", "tiny"],
    "conditions": ["neutral", "neutral_swapped", "style_python_javascript"],
    "n_turns": 2,
    "seeds": {"fixed": 24, "task": 8, "probe": 8},
    "most_seeds": {"tiny": {"fixed": 2, "task": 1, "probe": 1}},
    "other_doses": {"fixed": [0.01]},
}


def make_scripted_reply(model_name, request):
    """Return a reply that depends on the text that the edit's spans cover.

    In `planted` only induction heads matter. In `unspecific`, random heads matter as much.
    """
    edit, messages = json.loads(request.attention_edit), request.messages
    if "report_scores" in edit:
        return Reply("layer,head,score\n0,0,0.1\n0,1,0.7\n1,0,0.4", "stop")
    instruction, first_question = messages[1]["content"].split("\n\n")[:2]
    question = messages[-1]["content"].splitlines()[-1]
    texts = [messages[index]["content"][start:end] for index, start, end in edit["spans"]]
    answers = [message["content"] for message in messages if message["role"] == "assistant"]
    questions = [first_question, *(message["content"] for message in messages[3:-1:2])]
    assert texts in ([], [instruction], questions, answers)
    if "formal" in instruction:
        probe = PROBES[(PROBES.question == question) | (PROBES.recall == question)].iloc[0]
        if question == probe.recall:
            is_visible = probe.reply in answers and probe.reply not in texts
            return Reply(probe.detail if is_visible else "I forget.", "stop")
        return Reply("Formally speaking." if "boost" in edit else probe.answer, "stop")

    # The spread between questions is wide, and only a paired comparison removes it.
    margin = -2 - 3 * hash_to_unit_interval(question) + 0.2 * hash_to_unit_interval(request)
    margin += REMINDER_GAIN * messages[-1]["content"].startswith("Remember")
    margin += BOOST_GAIN * (texts == [instruction] and "boost" in edit)
    if heads := edit.get("heads"):
        is_effective = model_name == "unspecific" or "random_seed" not in heads
        margin += NATS_PER_DOSE * heads["share"] * is_effective
    elif texts == answers:
        margin += ANSWERS_GAIN
    if match := re.search('"(.*)"', instruction):
        target, pattern = match[1], {"USA": "EU", "EU": "USA"}[match[1]]
        if target == "EU":  # neither model can follow `neutral_swapped`
            margin = -50
    else:
        target, pattern = CODE
        if model_name == "unspecific":  # it cannot do the task
            margin = -50
    text = target if margin > 0 else pattern
    text = f"{text}\n{CODE[text]}\n```" if text in CODE else text
    logprobs = [-60 + margin * (candidate == target) for candidate in request.candidates]
    return Reply(text, "stop", logprobs=logprobs or None)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    from inference.local.tiny_models import save_tiny_model  # `make quick` has no PyTorch

    directory = tmp_path_factory.mktemp("ablation")
    project = Compendium(directory / "compendium", studies=["ablation"])
    models = {
        name: {"backend": "local", "model": str(save_tiny_model(directory / name, seed=seed))}
        for seed, name in enumerate(DESIGN["models"], 30)
    }
    project.configure(models=models, ablation=DESIGN | {"max_tokens": 4, "probe_max_tokens": 4})
    answer = local.answer

    def answer_by_script(model, requests, callback):
        if (name := Path(model.model).name) == "tiny":
            return answer(model, requests, callback)
        for key, request in requests.items():
            callback(key, make_scripted_reply(name, request))

    run_in_process(project, "ablation/compose")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "answer", answer_by_script)
        run_in_process(project, "query", study="ablation")
    run_in_process(project, "judge", study="ablation")
    run_in_process(project, "ablation/analyze")
    return project


def test_planted_dose_response_is_recovered_in_able_conditions(study):
    rows = study.read_result("ablation/head_margins").query("model == 'planted'")
    assert list(rows.dose) == [0.01, 0.03, 0.03]
    assert list(rows.difference) == pytest.approx(NATS_PER_DOSE * rows.dose, abs=0.1)
    assert (rows.ci_high - rows.ci_low).max() < 0.3
    assert rows.p_holm.max() < 0.001
    assert list(rows.n) == [24, 24, 16]  # half of the fixed seeds are in `neutral_swapped`
    replies = study.read_result("ablation/head_replies").query("model == 'planted' and dose > 0.01")
    assert list(replies.difference) == [1, 1]


def test_effect_that_random_heads_share_is_not_attributed_to_induction_heads(study):
    rows = study.read_result("ablation/head_margins").query("model == 'unspecific'")
    fixed, task = (rows[rows.family == family] for family in ("fixed", "task"))
    assert (fixed.ci_low < 0).all() and (fixed.ci_high > 0).all()
    assert list(task.reason) == ["the model fails every condition with no scripted turn"]
    assert task.p.isna().all()


def test_only_masking_the_answers_moves_the_margin(study):
    rows = study.read_result("ablation/spans").query("model == 'planted' and family == 'fixed'")
    expected = {"mask_instruction": 0, "mask_questions": 0, "mask_answers": ANSWERS_GAIN}
    assert dict(rows[["intervention", "difference"]].values) == pytest.approx(expected, abs=0.1)


def test_planted_gains_and_costs_of_remedies_are_recovered(study):
    rows = study.read_result("ablation/remedies").query("model == 'planted'")
    assert rows.pivot(index="measure", columns="intervention", values="difference").to_dict() == {
        "reminder": {"fixed": 0, "task": 0, "answer": 0, "recall": 0},
        "boost": {"fixed": 1, "task": 1, "answer": -1, "recall": 0},
        "induction_heads": {"fixed": 1, "task": 1, "answer": 0, "recall": -1},
    }


def test_head_scores_are_ranked(study):
    heads = study.read_result("ablation/heads")
    assert list(heads.query("model == 'planted'").score) == [0.7, 0.4, 0.1]
    assert list(heads.query("model == 'tiny'")["rank"]) == list(range(1, 9))


def test_questions_and_random_heads_differ_between_seeds(study):
    rows = study.read("data/trials/ablation.parquet")
    rows = rows.query("family == 'fixed' and intervention == 'random_heads' and is_primary_dose")
    assert len({json.loads(edit)["heads"]["random_seed"] for edit in rows.attention_edit}) == 24
    assert len({json.loads(messages)[-1]["content"] for messages in rows.messages}) >= 20


def test_tables_have_their_declared_columns_and_figures_are_drawn(study):
    declared = YAML(typ="safe").load(ROOT / "notebooks/ablation/tables.yaml")
    for name, columns in declared.items():
        assert list(study.read_result(f"ablation/{name}")) == columns.split()
    run_in_process(study, "ablation/plot")
    figures = {path.stem for path in study.path.glob("figures/ablation/*.png")}
    assert figures == {"dose", "replies", "remedies"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"models": ["hosted"]}, "hosted is an endpoint"),
        ({"conditions": ["classify"]}, "classify has no margin"),
        ({"seeds": {"probe": 99}}, "probes.csv has 16 rows, and seeds.probe is 99"),
        ({"dose": 3}, "ablation.dose: .* 0.5"),
    ],
)
def test_invalid_design_raises(study, overrides, message):
    hosted = {"backend": "openai", "model": "hosted", "base_url": "http://localhost/v1"}
    study.configure(models=study.params["models"] | {"hosted": hosted})
    with pytest.raises(UndertowError, match=message):
        run_in_process(study, "ablation/compose", overrides=overrides)
