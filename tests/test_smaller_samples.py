"""A costly model runs part of a design, and is compared with the others on that part."""

import pandas as pd
import pytest

from compendium import CONTROLS, PAIRS, PREFIXES, ROOT
from composing import UNQUERIED_MODELS, run_compose
from science import load_notebook_functions
from undertow.core.errors import UndertowError

SEEDS_BY_FAMILY = {"fixed": 2, "task": 1, "extra": 0}
SMALL_DESIGN = {"seeds": 3, "n_turns": [0, 2]}


@pytest.mark.parametrize(
    ("study", "design", "cap", "smaller"),
    [
        (
            "framing",
            {"neutral": True},
            {"most_cells": {"cheap": 9, "costly": 1}},
            {"cells_per_prefix": 1, "controls_per_cell": 1},
        ),
        (
            "framing",
            {"prefixes_per_strategy": 5},
            {"most_prefixes": {"cheap": 9, "costly": 2}},
            {"prefixes_per_strategy": 2},
        ),
        (
            "induction",
            SMALL_DESIGN,
            {"most_seeds": {"cheap": 9, "costly": SEEDS_BY_FAMILY}},
            {"seeds": SEEDS_BY_FAMILY},
        ),
        (
            "induction",
            {"seeds": 1, "n_turns": [0, 2, 3]},
            {"most_turns": {"cheap": 9, "costly": 2}},
            {"n_turns": [0, 2]},
        ),
        ("crossed", SMALL_DESIGN, {"most_seeds": {"cheap": 9, "costly": 2}}, {"seeds": 2}),
    ],
)
def test_a_cap_gives_one_model_the_smaller_design(compendium, study, design, cap, smaller):
    for file in (PREFIXES, CONTROLS, PAIRS):
        compendium.write(file, pd.read_csv(ROOT / file))
    arms = {"capped": cap, "smaller": smaller}
    compendium.configure(
        models=UNQUERIED_MODELS, **{study: {"models": [*UNQUERIED_MODELS], **design, "arms": arms}}
    )
    trials = run_compose(compendium, study)

    def get_conversations(arm, model):
        return sorted(trials.messages[(trials.arm == arm) & trials.models.str.contains(model)])

    assert get_conversations("capped", "cheap") == get_conversations("main", "cheap")
    assert get_conversations("capped", "costly") == get_conversations("smaller", "costly")
    assert {*get_conversations("capped", "costly")} < {*get_conversations("main", "costly")}


def test_models_are_ranked_on_the_turns_that_all_have_run():
    transition_points = {"a": (2, 5), "b": (3, 4), "c": (4, 3), "d": (5, 2)}
    rows = pd.DataFrame(
        dict(model=model, family=family, condition=family, n_turns=n, target=1.0 * (n < point))
        for model, points in transition_points.items()
        for family, point in zip(["fixed", "task"], points, strict=True)
        for n in range(1, 6 if model == "a" else 50)
    ).assign(outcome="target", cut_off=False, verdict_index=0)
    assert load_notebook_functions("induction/analyze").compute_family_agreement(rows)[
        "r"
    ] == pytest.approx(-1)


def test_cap_on_unknown_model_is_rejected(compendium):
    design = {"models": [*UNQUERIED_MODELS], "most_seeds": {"costyl": 2}}
    compendium.configure(models=UNQUERIED_MODELS, crossed=design)
    with pytest.raises(UndertowError) as error:
        run_compose(compendium, "crossed")
    assert error.match(r"crossed.most_seeds: costyl is not under `models`. Did you mean costly\?")
