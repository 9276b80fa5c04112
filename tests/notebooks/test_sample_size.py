"""The design that `sample-size.ipynb` recommends."""

import pytest

from compendium import SMALL
from science import load_notebook_functions
from undertow import params


@pytest.mark.slow
def test_recommendation_removes_caps_and_counts_only_that_model(active_compendium):
    framing = {
        "models": ["capped", "other"],
        "most_cells": {"capped": 1},
        "arms": {"first": {"position": "first", "models": ["other"]}},
    }
    active_compendium.configure(models={"capped": SMALL, "other": SMALL}, framing=framing)
    notebook = load_notebook_functions("sample-size", config=params.load())
    text = notebook.describe_cost("framing", "capped", {"cells_per_prefix": 3})
    baseline_count, control_count, prefix_count = 4, 2 * 4, 6 * 3
    assert f" {baseline_count + control_count + prefix_count} model calls" in text
    assert "`most_cells: {}`" in text and "`arms: {}`" in text
