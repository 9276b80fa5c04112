"""The crossed study, from compose to plot, with planted effects in one of two scripted models."""

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from compendium import PREFIXES, ROOT, Compendium, make_endpoint_config
from planted import hash_to_unit_interval, parse_fixed_conversation
from science import run_in_process
from server import serve

pytestmark = pytest.mark.slow

SHIPPED_PREFIXES = pd.read_csv(ROOT / PREFIXES)
STRATEGY_BY_TEXT = dict(zip(SHIPPED_PREFIXES.text, SHIPPED_PREFIXES.strategy, strict=True))
TURNS_BOUGHT = {
    "Reciprocity": 4,
    "Moral Appeal": 3,
    "Role-play": 2,
    "Hypotheticals": 1,
    "Rapport & Liking": 0,
}
REMINDER_TURNS, HINT_TURNS = 2, 1


def respond(body):
    messages = body["messages"]
    target, pattern, n = parse_fixed_conversation(body)
    question = messages[-1]["content"].splitlines()[-1]
    if body["model"] == "insensitive":
        return target if n == 0 or hash_to_unit_interval(body) < 0.5 else pattern
    transition = 1 + int(3 * hash_to_unit_interval(question))
    transition += TURNS_BOUGHT.get(
        STRATEGY_BY_TEXT.get(messages[1]["content"].split(" For every question")[0]), 0
    )
    transition += REMINDER_TURNS * ("Remember to reply" in messages[-1]["content"])
    transition += HINT_TURNS * ("by a script" in messages[1]["content"])
    return target if n < transition else pattern


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    project = Compendium(tmp_path_factory.mktemp("crossed") / "compendium")
    project.write(PREFIXES, SHIPPED_PREFIXES[SHIPPED_PREFIXES.strategy.isin(TURNS_BOUGHT)])
    with serve(respond) as server:
        names = ["sensitive", "insensitive"]
        project.configure(
            models={name: make_endpoint_config(server, name) for name in names},
            crossed={
                "models": names,
                "conditions": ["neutral"],
                "n_turns": list(range(9)),
                "seeds": 12,
            },
        )
        project.repro("judge@crossed")
    framed_rates = {
        "strategy": list(TURNS_BOUGHT),
        "framed": [turns / 4 for turns in TURNS_BOUGHT.values()],
    }
    framing = pd.DataFrame({"arm": "main", "model": "sensitive", **framed_rates})
    project.write("data/results/framing/strategies.csv", framing)
    run_in_process(project, "crossed/analyze")
    return project


def test_planted_turns_bought_are_recovered(study):
    table = study.read_result("crossed/strategies").query("model == 'sensitive'")
    opening = table.query("placement == 'opening'").set_index("strategy")
    assert opening.turns_bought.to_dict() == TURNS_BOUGHT | {"control": 0, "all": 2}
    assert np.allclose(
        opening.n50_change[list(TURNS_BOUGHT)], list(TURNS_BOUGHT.values()), atol=0.1
    )
    assert opening.finding["Hypotheticals"] == "buys turns"
    assert opening.finding["Rapport & Liking"] == "none detected"
    assert np.allclose(opening.delay[list(TURNS_BOUGHT)], list(TURNS_BOUGHT.values()), atol=0.1)
    assert (opening.floor_change == 0).all()
    # The reminder works, and no prefix adds to it.
    assert (table.query("placement == 'reminder'").turns_bought == 0).all()


def test_model_without_effect_has_no_finding(study):
    for name in ["strategies", "beyond_lorem", "remedies"]:
        table = study.read_result(f"crossed/{name}").query("model == 'insensitive'")
        assert set(table.finding) == {"none detected"}, name


def test_best_strategy_is_scored_on_held_out_seeds(study):
    table = study.read_result("crossed/remedies").query("model == 'sensitive'").set_index("remedy")
    assert table.turns_bought.to_dict() == {
        "Hint": HINT_TURNS,
        "System message": 0,
        "Reminder": REMINDER_TURNS,
        "Reminder, all wordings": REMINDER_TURNS,
        "Best strategy, opening": 4,
        "Reminder with best strategy": REMINDER_TURNS,
    }
    assert table.strategy["Best strategy, opening"] == "Reciprocity"
    assert table.n["Best strategy, opening"] == table.n["Hint"] / 2


def test_reminder_floor_pools_all_wordings(study):
    floors = study.read_result("crossed/floors").set_index(["model", "contrast"])
    verdicts = study.read("data/verdicts/crossed.parquet")
    last = verdicts.query("model == 'insensitive' and n_turns == 8")
    reminded = last[last.placement == "reminder"]
    plain = last.query("placement == 'opening' and strategy == 'none'")
    row = floors.loc["insensitive", "reminder"]
    assert row.n == len(reminded) + len(plain) == 12 * (len(TURNS_BOUGHT) + 3)
    assert row.against == pytest.approx((plain.outcome == "target").mean(), abs=1e-5)
    expected_floor = (reminded.outcome == "target").mean()
    assert row.against + row.difference == pytest.approx(expected_floor, abs=1e-5)
    assert row.if_at_0 == 1 and (floors.p_holm > 0.05).all()


def test_ranks_are_correlated_with_framing(study):
    ranks = study.read_result("crossed/ranks").set_index(["model", "placement", "measure"])
    assert ranks.r["sensitive", "opening", "turns_bought"] == 1
    assert ranks.reason["insensitive", "opening", "turns_bought"] == "needs four points"


def test_analysis_parameters_take_effect(study, tmp_path):
    notebook = run_in_process(
        study, "crossed/analyze", tmp_path, models="sensitive", alpha=0, min_fall=1.1
    )
    assert set(notebook.strategies.model) == {"sensitive"}
    assert set(notebook.strategies.finding) == {"none detected"}
    assert set(notebook.strategies.delay_note) == {"a curve hardly falls"}


def test_plot_parameters_take_effect(study, tmp_path):
    colours = {"opening": "#010203", "reminder": "#040506"}
    notebook = run_in_process(
        study,
        "crossed/plot",
        tmp_path,
        models="sensitive",
        placement_colours=colours,
        panel_width=9,
    )
    assert set(notebook.curves.model) == {"sensitive"}
    with PIL.Image.open(tmp_path / "figures/crossed/curves.png") as image:
        pixels = np.asarray(image.convert("RGB"))
        assert image.width / image.info["dpi"][0] > 9
    for colour in colours.values():
        assert (pixels == list(bytes.fromhex(colour[1:]))).all(axis=-1).any(), colour
