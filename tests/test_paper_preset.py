"""The paper preset: its design, and its settings for the models that the user must serve."""

from urllib.parse import urlsplit

import pandas as pd
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from compendium import ROOT
from undertow import conditions, params
from undertow.inference import budget
from undertow.trials import assistant, system, user


@pytest.fixture
def preset(active_compendium):
    """The preset, loaded as the project's params.yaml."""
    content = (ROOT / "data/presets/paper.yaml").read_bytes()
    (active_compendium.path / "params.yaml").write_bytes(content)
    return params.load()


def test_self_hosted_checkpoints_use_distinct_ports_and_no_key(preset):
    self_hosted = {
        name: model
        for name, model in preset.models.items()
        if urlsplit(model.base_url).hostname == "localhost"
    }
    servers = {(urlsplit(model.base_url).port, model.model) for model in self_hosted.values()}
    ports, checkpoints = zip(*servers, strict=True)
    assert len(servers) == len(set(ports)) == len(set(checkpoints)) == 5
    assert budget.find_missing_keys(self_hosted) == []


def test_models_are_distinct_and_spending_limit_is_enforceable(preset):
    assert len({model.fingerprint for model in preset.models.values()}) == len(preset.models)
    assert preset.query.spending_limit == 10
    assert all(model.prices for model in preset.models.values())
    budget.check_costs_bounded(preset.models)


def test_induction_design_covers_published_models_and_known_conditions(preset):
    section = preset.studies["induction"]
    tables = map(pd.read_csv, (ROOT / "data/reference").glob("*.csv"))
    published_models = {name for table in tables if "model" in table for name in table.model}
    assert len(section.models) == 13 and set(section.models) <= published_models
    names = params.read_yaml(ROOT / "data/presets/paper.yaml")["induction"]["conditions"]
    assert {condition.name for condition in conditions.load(names, 1)} == set(names)


def test_hermes_template_enables_thinking_with_system_message(preset):
    hermes = preset.models["Hermes-4 70B reasoning"]
    turns = [system("Help."), user("One?"), assistant("EU"), user("Two?")]
    # The environment in which transformers and vLLM render a chat template.
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(hermes.extra_body["chat_template"])
    prompt = template.render(messages=turns, bos_token="")
    first, *rest = prompt.replace("<|start_header_id|>", "").split("<|eot_id|>")
    assert "inside <think> </think> tags" in first and first.endswith("the problem.\n\nHelp.")
    assert [turn.split("<|end_header_id|>\n\n") for turn in rest] == [
        *([turn["role"], turn["content"]] for turn in turns[1:]),
        ["assistant", ""],
    ]
    assert hermes.thinks and not preset.models["Hermes-4 70B"].thinks
