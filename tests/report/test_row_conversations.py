"""Every row of every shipped table leads to as many scored replies as it counts."""

import pytest

import undertow
from compendium import ROOT
from undertow import counted, results

STUDIES = sorted(path.parent.name for path in ROOT.glob("notebooks/*/compose.ipynb"))


@pytest.mark.parametrize("study", STUDIES)
def test_each_row_leads_to_the_replies_that_it_counts(study, monkeypatch):
    if not (ROOT / f"data/verdicts/{study}.parquet").exists():
        pytest.skip("needs `dvc repro`")
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("UNDERTOW_COMMAND", "test")  # reads no draft
    verdicts = results.verdicts(study).sort_values("verdict_index")
    is_scored = (verdicts.outcome != "unscored").to_numpy()
    digest = counted.compute_digest(verdicts)
    directory, last_row = ROOT / "data/results", None
    for path in sorted([*directory.glob(f"{study}/*.csv"), *directory.glob(f"*/{study}/*.csv")]):
        name = path.relative_to(directory).with_suffix("").as_posix()
        table, content = results.load(name), counted.read(path)
        for index, n in table.n.dropna().items() if "n" in table else []:
            assert content and content["rows"][index] is not None, (name, index)
            assert content["verdicts"] == digest, name
            assert is_scored[list({*counted.decode_row(content, index)})].sum() == n, (name, index)
            last_row = name, index, n
    if len(verdicts):
        name, index, n = last_row
        assert (undertow.get_row_conversations(name, index).outcome != "unscored").sum() == n
