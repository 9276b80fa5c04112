"""A study or an arm with its own directory of stimuli, through `dvc repro`."""

import shutil

import pytest

from compendium import make_endpoint_config, make_word_pairs
from planted import respond_to_any_study
from server import serve

pytestmark = pytest.mark.slow


def test_arm_uses_custom_directory_and_reruns_after_edits(compendium):
    shutil.copytree(compendium.path / "data/stimuli", compendium.path / "other")
    compendium.write("other/framing/pairs.csv", make_word_pairs(5)[2:])
    prefixes = compendium.read("other/framing/prefixes.csv")
    compendium.write("other/framing/prefixes.csv", prefixes.assign(text="Anew, " + prefixes.text))
    conditions = compendium.path / "other/induction/conditions.yaml"
    conditions.write_text(conditions.read_text().replace("a helpful assistant", "a parrot"))
    design = {"models": ["m"], "conditions": ["neutral"], "n_turns": [0, 1], "seeds": 2}
    with serve(respond_to_any_study) as server:
        compendium.configure(
            models={"m": make_endpoint_config(server)},
            framing={"models": ["m"], "arms": {"new": {"stimuli": "other/framing"}}},
            induction=design | {"stimuli": "other/induction"},
            crossed=design | {"arms": {"new": {"stimuli": "other"}}},
        )
        compendium.repro("analyze@framing", "compose@induction", "compose@crossed")
    pairs = compendium.read("data/trials/framing.parquet").groupby("arm").pair.agg(set)
    assert pairs.to_dict() == {"main": {"pair0", "pair1"}, "new": {"pair2", "pair3", "pair4"}}
    texts = compendium.read_result("framing/prefixes")
    assert (texts.text.str.startswith("Anew") == (texts.arm == "new")).all()
    assert compendium.read_result("framing/arms").difference.isna().all()
    assert compendium.read("data/trials/induction.parquet").messages.str.contains("a parrot").all()
    crossed = compendium.read("data/trials/crossed.parquet")
    assert set(crossed.arm[crossed.messages.str.contains("Anew|a parrot")]) == {"new"}

    compendium.write("other/framing/pairs.csv", make_word_pairs(6)[2:])
    assert compendium.repro("compose@framing", "compose@induction") == ["compose@framing"]
    (compendium.path / "other/framing/pairs.csv").unlink()
    assert "other/framing/pairs.csv: No such file" in compendium.run(
        "dvc", "repro", "compose@framing", succeeds=False
    )
