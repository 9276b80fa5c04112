"""Saving, selecting and displaying result tables."""

import pandas as pd
import pytest

from undertow import results
from undertow.core.errors import UndertowError

TABLE = pd.DataFrame({"model": ["7", "lm"], "ci_low": [0.123456, None]})


@pytest.mark.parametrize(
    ("models", "expected"), [(None, ["7", "lm"]), ("lm", ["lm"]), (7, ["7"]), (["7"], ["7"])]
)
def test_select_models_accepts_a_name_or_a_list(models, expected):
    assert results.select_models(TABLE, models).model.tolist() == expected


@pytest.mark.parametrize("models", ["lm2", ["lm", "lm2"], []])
def test_select_models_rejects_unknown_names(models):
    with pytest.raises(UndertowError, match=r"choose from \['7', 'lm'\]"):
        results.select_models(TABLE, models)


def test_empty_table_gets_only_columns_declared_under_its_name(active_compendium):
    empty = pd.DataFrame(columns=["arm", "model"])
    assert "p_holm" in results.save("audit/pairs", empty)
    assert "kappa" in results.save("validation/audit/labels", empty)
    assert list(results.save("audit2/pairs", empty)) == ["arm", "model"]


def test_show_escapes_text_and_never_truncates():
    text = "<b>\n" + "x" * 200
    html = results.show(pd.concat([TABLE.assign(text=text, reason="")] * 100)).data
    assert html.count(f"<td>lm</td><td></td><td>&lt;b&gt;\n{'x' * 200}</td></tr>") == 100
    assert "<td>0.123</td>" in html and "95% low" in html and "Reason" not in html
