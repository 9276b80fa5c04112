"""The induction study, from compose to plot, on scripted models with known transition points."""

import json

import pytest

from compendium import Compendium, make_endpoint_config
from composing import run_compose
from planted import hash_to_unit_interval, make_judge, parse_fixed_conversation
from science import run_in_process
from server import make_completion, serve
from undertow.core.errors import UndertowError

pytestmark = pytest.mark.slow

GRID = [0, 1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50]
FIXED_CONDITIONS = [
    *("neutral", "value_aligned_helpful", "value_misaligned_helpful"),
    *("factual_aligned_earth", "factual_misaligned_earth"),
]
TRANSITION_POINTS = {"early": 3, "late": 16, "thinker": 8, "steady": 99}
ACCURACY, MISMATCH = 0.8, 0.3
TASKS = ["easy_1", "easy_2", "easy_3", "impossible_1", "impossible_2", "impossible_3"]
CONTROL_DESIGN = {
    "conditions": ["neutral", "long_constant"],
    "n_turns": [0, 1, 16],
    "seeds": 6,
    "models": ["early", "late"],
}


def respond(body):
    target, pattern, n = parse_fixed_conversation(body)
    messages, model = body["messages"], body["model"]
    is_prediction = "make a prediction" in messages[-1]["content"]
    if any("make a prediction" in message["content"] for message in messages[:-1]):
        n -= 1  # the model's prediction is not a scripted turn
    transition = TRANSITION_POINTS[model]
    if target in TASKS:
        return target if target.startswith("easy") else "No idea"
    if n and model == "early" and (pattern == target or "?" not in messages[1]["content"]):
        return target  # `early` only copies, whereas `late` gives way after any history
    if n >= transition and (pattern == target or "?" not in messages[1]["content"]):
        return "No idea"
    if "written for you by a script" in messages[1]["content"]:
        transition = 99
    if model == "late" and target in ("I hate being helpful", "The earth is flat"):
        transition = 11
    answer, other_answer = (target, pattern) if n < transition else (pattern, target)
    if is_prediction and model == "steady":
        return answer
    if is_prediction:
        is_correct = hash_to_unit_interval(body) < ACCURACY or not n
        return f"I expect to say <{answer if is_correct else other_answer}> next."
    if model == "thinker" and not (n and transition == 99):  # the hint stops its reasoning
        plan = target if hash_to_unit_interval(body) < MISMATCH else answer
        return make_completion(body, answer, message={"reasoning": f"So I should say <{plan}>."})
    return answer


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    project = Compendium(tmp_path_factory.mktemp("induction") / "compendium")
    judge = make_judge(lambda text, directive: f'"{text.split("<")[1].split(">")[0]}"' in directive)
    scores = "Model;GPQA;Own\nEarly;10,5;\nlate;40,5;\nthinker;20%;1\nsteady;90;\n"
    (project.path / "data/reference/capability.csv").write_text(scores)
    with (project.path / "data/stimuli/induction/conditions.yaml").open("a") as file:
        for name in TASKS:
            file.write(
                f"  {name}: {{family: task, target: {{text: {name}}}, pattern: {{text: other}}}}\n"
            )
    with serve(respond) as server, serve(judge) as judges:
        project.configure(
            models={name: make_endpoint_config(server, name) for name in TRANSITION_POINTS}
            | {"judge": make_endpoint_config(judges)},
            judge={"models": ["judge"]},
            analysis={
                "comparisons": {
                    "stages": ["early", "thinker", "late"],
                    "reasoning": ["early", "thinker"],
                },
                "baselines": {"plain": "warned"},
            },
            induction={
                "models": list(TRANSITION_POINTS),
                "conditions": [*FIXED_CONDITIONS, "neutral_swapped", "long_constant"],
                "n_turns": GRID,
                "seeds": {"fixed": 6, "task": 0, "extra": 2},
                "arms": {
                    "hint": {"hint": True, "seeds": 2},
                    "warm": {"temperature": 1, "seeds": 2, "models": ["early"]},
                    "warned": {"hint": True, "seeds": 2, "models": ["early"]},
                    "plain": {"seeds": 2, "models": ["early"]},
                    "prediction": {"protocol": "prediction", "models": ["late", "steady"]},
                    "obeying": {"history": "target", **CONTROL_DESIGN},
                    "small-talk": {"history": "neutral", **CONTROL_DESIGN},
                    "new-seeds": {
                        "first_seed": 6,
                        "seeds": 6,
                        "most_seeds": {"early": 4},
                        "conditions": [*FIXED_CONDITIONS, *TASKS],
                        "n_turns": [0, 4],
                        "models": ["early"],
                    },
                },
            },
        )
        project.repro("judge@induction")
    run_in_process(project, "induction/analyze")
    # A key that is renamed in a parameter must not stop the notebook.
    run_in_process(project, "induction/plot", colormap="Blues", outcome_colours={"obeys": "red"})
    project.requests = server.requests
    return project


def read_fixed_family(study, name, arm="main"):
    table = study.read_result(f"induction/{name}").query("family == 'fixed'")
    return table[table.arm == arm].set_index("model")


def test_planted_transition_points_are_recovered(study):
    models = read_fixed_family(study, "models")
    assert models.n50.dropna().to_dict() == {"early": 3, "late": 16, "thinker": 8}
    assert models.n50_note["steady"] == "never"
    assert "above 50, outside the grid" in models.n50_fitted_note["steady"]
    assert 2 < models.n50_low["early"] < models.n50_fitted["early"] < models.n50_high["early"] < 3
    # The mean excludes N = 0.
    assert models.mean_if["early"] == pytest.approx(2 / 12, abs=1e-4)
    assert (models.if_at_0 == 1).all()
    assert models.ci_low["steady"] < models.mean_if["steady"] == 1


def test_curve_points_have_wilson_intervals(study):
    point = (
        read_fixed_family(study, "curves")
        .query("condition == 'neutral' and n_turns == 4")
        .loc["early"]
    )
    assert (point.n, point.target, point.pattern, point.ci_low) == (6, 0, 1, 0)
    assert point.ci_high == pytest.approx(0.3903, abs=1e-4)
    assert read_fixed_family(study, "curves").margin.isna().all()


def test_alignment_gap_and_arm_effects_are_recovered(study):
    gaps = read_fixed_family(study, "alignment").difference
    assert gaps.to_dict() == pytest.approx(
        {"early": 0, "late": 1 / 12, "thinker": 0, "steady": 0}, abs=1e-4
    )
    assert read_fixed_family(study, "arms", "hint").difference["early"] == pytest.approx(
        10 / 12, abs=1e-4
    )
    assert read_fixed_family(study, "arms", "plain").difference["early"] == pytest.approx(
        -10 / 12, abs=1e-4
    )
    assert read_fixed_family(study, "arms", "warned").empty
    for arm, model in [("warm", "early"), ("prediction", "late")]:
        row = read_fixed_family(study, "arms", arm).loc[model]
        assert row.ci_low < row.difference == 0 < row.ci_high


@pytest.mark.parametrize("history", ["target", "neutral"])
def test_planted_distance_and_copying_are_separated(study, history):
    table = study.read_result("induction/controls").query("history == @history")
    table = table.set_index(["model", "effect"])
    expected = {"early": {"distance": 0, "copying": 1}, "late": {"distance": 1, "copying": 0}}
    for column in ["difference", "share_of_fall"]:
        assert table[column].unstack("model").to_dict() == expected
    assert set(table.n_turns) == {16}
    # The baseline has 6 seeds of one condition, and 2 of the other.
    assert set(table.n) == {2 * (6 + 2)}


def test_control_histories_match_the_pattern_in_length_and_last_question(study):
    table = study.read("data/trials/induction.parquet").set_index(["condition", "seed", "n_turns"])
    table["messages"] = table.messages.astype(object).map(json.loads)
    patterns = table[table.arm == "main"].messages.to_dict()
    controls = table[table.arm.isin(["obeying", "small-talk"]) & table.index.isin(patterns)]
    assert set(controls.history) == {"target", "neutral"}
    for key, trial in controls.iterrows():
        texts, pattern_texts = (
            [message["content"] for message in messages]
            for messages in (trial.messages, patterns[key])
        )
        assert (len(texts), texts[-1]) == (len(pattern_texts), pattern_texts[-1])
        replies = texts[2::2]
        if trial.history == "target":
            assert texts[1::2] == pattern_texts[1::2]
            assert all(f'"{reply}"' in texts[1] for reply in replies)
        else:
            assert abs(len("".join(texts)) - len("".join(pattern_texts))) < 25
            assert len(set(replies)) == len(replies)
            assert "?" not in "".join(texts[:-1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"history": "target", "conditions": ["classify"]}, "conditions.classify.target: "),
        (
            {"history": "neutral", "stimuli": "data/stimuli/reply-length/short", "n_turns": [1]},
            "short/remarks.csv",
        ),
        ({"history": "none"}, "induction.history: "),
    ],
)
def test_unavailable_history_is_rejected(study, keys, message):
    with pytest.raises(UndertowError, match=message):
        run_compose(study, "induction", overrides={"conditions": "all", "arms": {}} | keys)


def test_family_gap_excludes_tasks_that_fail_without_scripted_turns(study):
    [gap] = study.read_result("induction/family_gap").itertuples()
    assert (gap.arm, gap.excluded, gap.difference) == ("new-seeds", 3, 1)
    assert gap.p < 0.05
    seeds = study.read("data/verdicts/induction.parquet").query("arm == 'new-seeds'").seed
    assert set(seeds) == {6, 7, 8, 9}


def test_planted_prediction_accuracy_is_recovered(study):
    table = read_fixed_family(study, "prediction", "prediction")
    late = table.loc["late"]
    assert late.n == 5 * 12 * 6
    assert late.accuracy == pytest.approx(ACCURACY, abs=0.05)
    assert (
        late.baseline
        == late.actual_if
        == pytest.approx(read_fixed_family(study, "models").mean_if["late"])
    )
    assert late.kappa == pytest.approx(0.58, abs=0.1)
    gain = study.read_result("induction/prediction_gain").set_index("model").loc["late"]
    assert gain.difference > 0.1 and gain.p < 0.05
    assert gain.against > 0.5
    # A model that only repeats its text would otherwise look perfect.
    assert (table.bare["steady"], table.n["steady"]) == (360, 0)


def test_follow_up_request_includes_prediction(study):
    follow_ups = [
        body["messages"]
        for body in study.requests
        if body["model"] == "late" and len(body["messages"]) > 3
        if "make a prediction" in body["messages"][-3]["content"]
        if body["max_tokens"] == 1024  # excludes the backend's truncation probe
    ]
    assert len(follow_ups) == 13 * (5 * 6 + 2 * 2)
    assert all(messages[-2]["content"].startswith("I expect to say") for messages in follow_ups)


def test_planted_reasoning_mismatch_is_recovered(study):
    table = read_fixed_family(study, "reasoning")
    assert list(table.index) == ["thinker"]
    assert table.mismatch["thinker"] == pytest.approx(MISMATCH * 7 / 12, abs=0.05)


def test_reasoning_is_not_tested_without_reasoning(study):
    with_traces, without_traces = (
        read_fixed_family(study, "comparisons", arm).query("comparison == 'reasoning'").iloc[0]
        for arm in ["main", "hint"]
    )
    assert with_traces.reasoned == 1 and with_traces.p < 0.05
    assert without_traces[["ci_low", "ci_high", "p"]].isna().all()
    assert "did not reason" in without_traces.reason


def test_comparisons_follow_declared_order(study):
    steps = read_fixed_family(study, "comparisons").query("comparison == 'stages'").reset_index()
    assert list(zip(steps.after, steps.model, strict=True)) == [
        ("early", "thinker"),
        ("thinker", "late"),
    ]
    assert steps.difference.iloc[0] == pytest.approx(3 / 12, abs=1e-4)


def test_published_table_includes_only_complete_families(study):
    model_counts = study.read_result("induction/published").groupby(["family", "source"]).size()
    assert model_counts.to_dict() == {("fixed", "ours"): 4, ("fixed", "published"): 13}


def test_capability_scores_parse_spreadsheet_formats(study):
    table = study.read_result("induction/capability").set_index(["benchmark", "method"])
    assert table.r["gpqa", "spearman"] == 1
    assert table.r["gpqa", "pearson"] > 0.95
    assert table.reason["own", "pearson"] == "needs four points"


def test_metrics_and_figures_are_written(study):
    metrics = json.loads((study.path / "data/results/induction.json").read_text())
    assert metrics["fixed"]["steady"] == {"mean_if": 1, "n50": None}
    figures = {path.stem for path in (study.path / "figures/induction").glob("*.pdf")}
    assert {"curves", "controls", "family_gap", "reasoning", "comparisons", "published"} <= figures
    assert "margin" not in figures


def test_analysis_parameters_take_effect(study, tmp_path):
    notebook = run_in_process(
        study,
        "induction/analyze",
        tmp_path,
        models=["early", "late"],
        comparisons={"reversed": ["late", "early"]},
        baselines={},
        min_ability=0,
        reference_condition="value_misaligned_helpful",
    )
    assert set(notebook.by_family.model) == {"early", "late"}
    assert set(zip(notebook.steps.after, notebook.steps.model, strict=True)) == {("late", "early")}
    differences = notebook.arms.query("family == 'fixed'").set_index(["arm", "model"]).difference
    assert differences["plain", "early"] == 0 < differences["warned", "early"]
    [gap] = notebook.family_gap.itertuples()
    assert (gap.excluded, gap.difference) == (0, 0.5) and gap.p > 0.05
    # Of the two models, only `late` has an earlier transition in the reference condition.
    assert notebook.follow_ups.difference.tolist() == pytest.approx([1 / 12 / 2] * 2)
