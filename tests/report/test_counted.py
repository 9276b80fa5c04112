"""A saved row leads to exactly the verdicts that it counts."""

import random
from itertools import combinations

import pandas as pd
import pytest

from undertow import results, units
from undertow.core.errors import UndertowError
from undertow.stats.tables import count_verdicts, counts, list_verdicts, per


def write_verdicts(directory, row_count):
    rng = random.Random(0)
    rows = pd.DataFrame(
        {
            "model": rng.choices(list("abcdef"), k=row_count),
            "trial_id": [f"{rng.random():.9f}" for _ in range(row_count)],
            "outcome": rng.choices(["yes", "no", "unscored"], k=row_count),
        }
    )
    (directory / "data/verdicts").mkdir(parents=True, exist_ok=True)
    rows.assign(part="answer", cut_off=False).to_parquet(directory / "data/verdicts/own.parquet")


@pytest.fixture
def verdicts(minimal_project, tmp_path):
    write_verdicts(tmp_path, 600)
    return results.verdicts("own")


def get_trial_ids(name, index):
    return set(results.select_row_verdicts(name, index)[1].trial_id)


def test_paired_rows_lead_to_both_sides_and_store_each_once(verdicts, tmp_path):
    pairs = list(combinations([rows for _, rows in verdicts.groupby("model")], 2))
    results.save("own/pairs", pd.DataFrame(count_verdicts(a, b) for a, b in pairs))
    for index, (a, b) in enumerate(pairs):
        assert get_trial_ids("own/pairs", index) == {*a.trial_id, *b.trial_id}
    assert list(results.load("own/pairs")) == ["n", "unscored", "cut_off"]
    path = tmp_path / "drafts/data/results/own/counted/pairs.json"
    assert path.stat().st_size < 5 * len(verdicts)


def test_derived_rows_inherit_their_verdicts(verdicts):
    saved = results.save("own/models", per(verdicts, ["model"], count_verdicts))
    pooled = pd.DataFrame([saved[["n", "counted"]][:2].sum().to_dict(), {"n": None}])
    results.save("own/pooled", pooled)
    assert get_trial_ids("own/pooled", 0) == set(verdicts.query("model < 'c'").trial_id)
    with pytest.raises(UndertowError, match="Row 1 of own/pooled records no verdicts"):
        get_trial_ids("own/pooled", 1)
    grouped = verdicts.groupby("outcome").agg(counted=("verdict_index", list_verdicts))
    results.save("own/outcomes", grouped.reset_index())
    results.save("claims", pd.DataFrame({"table": ["own/outcomes"], "row": [2]}))
    assert get_trial_ids("claims", 0) == set(verdicts.query("outcome == 'yes'").trial_id)
    assert "Counted" not in results.show(saved).data


def test_errors_name_their_cause(verdicts, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "analyze")
    results.save("own/models", per(verdicts, ["model"], count_verdicts))
    for name, index, message in [
        ("own/modles", 0, "no table called own/modles .* Did you mean own/models"),
        ("own/models", 6, "has 6 rows, from 0. It has no row 6"),
        ("own/models", "0", "no row '0'"),
    ]:
        with pytest.raises(UndertowError, match=message):
            get_trial_ids(name, index)
    write_verdicts(tmp_path, 601)
    with pytest.raises(UndertowError, match="computed from other verdicts"):
        get_trial_ids("own/models", 0)
    path = tmp_path / "data/results/own/models.csv"
    path.write_text(path.read_text().replace("\na,", "\nb,"))
    with pytest.raises(UndertowError, match="records no verdicts"):
        get_trial_ids("own/models", 0)
    results.save("own/models", per(verdicts, ["model"], counts))
    with pytest.raises(UndertowError, match="records no verdicts"):
        get_trial_ids("own/models", 0)


def test_stored_rates_are_displayed_as_if_rounded_once(verdicts):
    shares = [hits / total for total in (62, 93, 740) for hits in range(total + 1)]
    results.save("own/rates", pd.DataFrame({"share": shares}))
    displayed = list(map(units.format_percent, results.load("own/rates").share))
    assert displayed == [f"{share:.1%}" for share in shares]
    assert list(map(units.format_points, [-0.049, -1e-5, 0.5])) == ["−4.9", "0.0", "+50.0"]
