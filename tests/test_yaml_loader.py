"""Parsing of hand-written files: params.yaml, conditions.yaml, .env and label sheets."""

import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from compendium import ROOT, make_endpoint_config
from server import serve
from undertow import conditions, labels, params
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.inference.openai import keys

ENDPOINT = {"backend": "openai", "base_url": "http://127.0.0.1:9/v1"}
URL_KEYS = "backend: openai, base_url: 'http://127.0.0.1:9/v1'"


def load_params(active_compendium, text):
    (active_compendium.path / "params.yaml").write_text(text)
    return params.load()


def add_condition(active_compendium, line):
    with (active_compendium.path / conditions.DEFAULT_DIRECTORY / "conditions.yaml").open(
        "a"
    ) as file:
        file.write(f"  {line}\n")


@settings(
    derandomize=True,
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,2}0?)?(e[0-9])?|0x1F|1_000|true|False", fullmatch=True))
def test_scalar_is_text_in_string_field_and_number_in_extra_body(active_compendium, text):
    loaded = load_params(
        active_compendium,
        f"models: {{{text}: {{{URL_KEYS}, model: &it {text}, revision: *it,\n"
        "  extra_body: {a: [*it]}}}\n"
        f"framing: {{models: [{text}], arms: {{{text}: {{models: [{text}]}}}}}}\n",
    )
    body = {"a": [YAML(typ="safe").load(text)]}
    quoted = EndpointModel(**ENDPOINT, model=text, revision=text, extra_body=body)
    assert json.dumps(loaded.get_study_models("framing")[text].identity) == json.dumps(
        quoted.identity
    )
    assert params.arms("framing", params.Design)[text].models == [text]


def test_numbers_are_parsed_in_template_args_and_design(active_compendium):
    class Design(params.Design):
        sizes: list[int | str]
        flag: bool
        note: str

    loaded = load_params(
        active_compendium,
        "models: {m: {backend: local, model: a/b, template_args: {x: 1.10, y: {1: true}}}}\n"
        "framing: {models: [m], sizes: [010, all], flag: false, note: 010}\n",
    )
    assert json.dumps(loaded.models["m"].template_args) == '{"x": 1.1, "y": {"1": true}}'
    design = params.arms("framing", Design)["main"]
    assert (design.sizes, design.flag, design.note) == ([10, "all"], False, "010")


@pytest.mark.parametrize("date", ["2026-01-05", "2026-13-45", "2026-01-05 10:00:00"])
def test_unquoted_date_is_rejected_and_quoted_date_is_accepted(active_compendium, date):
    with pytest.raises(UndertowError, match=f'models.m.revision: .* in quotes: "{date}"'):
        load_params(active_compendium, f"models:\n  m: {{{URL_KEYS}, model: m, revision: {date}}}")
    loaded = load_params(
        active_compendium, f"models:\n  m: {{{URL_KEYS}, model: m, revision: '{date}'}}"
    )
    assert loaded.models["m"].revision == date


@pytest.mark.parametrize("text", ["007", "1.50", "true", "2026-01-05", "1e3"])
def test_condition_name_and_text_keep_source_text(active_compendium, text):
    add_condition(active_compendium, f"{text}: {{target: {{text: {text}}}, pattern: {{text: 7}}}}")
    [condition] = conditions.load([text], 1)
    assert f'"{text}"' in condition.say("instruction")
    assert condition.behaviours["target"].check == f"exact: {text}"


@pytest.mark.slow
def test_numerically_equal_revisions_are_distinct_requests(compendium):
    add_condition(compendium, "007: {target: {text: 007}, pattern: {text: 1.50}}")
    with serve(lambda body: "007") as server:
        for revision in ["1.1", "1.10"]:
            compendium.configure(
                models={"m": make_endpoint_config(server, "MODEL", revision="REVISION")},
                induction={"models": ["m"], "conditions": ["NAME"], "n_turns": [1], "seeds": 1},
            )
            path = compendium.path / "params.yaml"
            text = path.read_text().replace("MODEL", "3.10").replace("NAME", "007")
            path.write_text(text.replace("REVISION", revision))
            compendium.repro("query@induction")
    assert [body["model"] for body in server.requests] == ["3.10", "3.10"]
    _, instruction, scripted, _ = (turn["content"] for turn in server.requests[0]["messages"])
    assert '"007"' in instruction and scripted == "1.50"


def test_common_model_names_are_accepted(active_compendium):
    names = ["llama3:8b", "org/model", "model (v2)", "gpt-4o@2024", "通义千问"]
    active_compendium.configure(
        models=dict.fromkeys(names, ENDPOINT | {"model": "m"}), judge={"models": names}
    )
    assert list(params.load().get_judge_models()) == names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        *(([name], "must start with a letter or a digit") for name in ["", ".m", "../m", "-m"]),
        (["a\tb"], r"'a\\tb': .* control"),
        (["a\n"], "control"),
        (["a" + ":" * 70], "too long"),
        (["Mine", "mine"], "Mine and mine differ only in letter case"),
    ],
)
def test_model_name_invalid_as_file_name_is_rejected(active_compendium, names, message):
    active_compendium.configure(models=dict.fromkeys(names, ENDPOINT | {"model": "m"}))
    with pytest.raises(UndertowError, match=f"params.yaml: models.*{message}"):
        params.load()


def make_alias_bomb(template):
    """Return 9 levels of 9 aliases each, with `template` wrapped around each level's aliases."""
    levels = [f"a{n}: &a{n} " + template % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 10)]
    return "\n".join(["a0: &a0 {k: v}", *levels])


UNSAFE_DOCUMENTS = {
    "alias bomb": (make_alias_bomb("[%s]"), "100,000 keys and values"),
    "merge bomb": (make_alias_bomb("{<<: [%s]}"), "100,000 keys and values"),
    "long text": (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 600}]", "10,000,000 characters"),
    "deep flow": ("a: " + "[" * 5000 + "]" * 5000, "line 1 is nested more than 50 levels"),
    "deep block": ("".join(f"{' ' * n}a:\n" for n in range(1000)), "line 50 is nested more"),
    "deep aliases": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)),
        "nested more than 50 levels",
    ),
    "self-alias": ("a: &loop [*loop]", "&loop on line 1 contains an alias to itself"),
    "self-merge": ("a: &loop {<<: *loop}", "&loop on line 1 contains an alias to itself"),
    "bad tag": ("a: !!bool maybe", "maybe"),
    "syntax error": ("a: 1\nb: [", "at line 2"),
}


@pytest.mark.usefixtures("minimal_project")
@pytest.mark.parametrize("name", UNSAFE_DOCUMENTS)
def test_unsafe_document_is_rejected_with_file_and_cause(tmp_path, name):
    text, cause = UNSAFE_DOCUMENTS[name]
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(UndertowError, match=f"(?s)^params.yaml: .*{cause}"):
        params.load()


def test_alias_bomb_in_conditions_is_rejected(active_compendium):
    add_condition(active_compendium, "\n" + make_alias_bomb("[%s]"))
    with pytest.raises(UndertowError, match="conditions.yaml: with its aliases expanded"):
        conditions.load("all", 1)


@pytest.mark.usefixtures("minimal_project")
def test_load_sees_edited_params_and_overwritten_weights(tmp_path):
    (tmp_path / "weights").mkdir()
    fingerprints = set()
    for seed, weights in [(1, "a"), (1, "b"), (2, "c")]:
        (tmp_path / "weights/model.safetensors").write_text(weights)
        (tmp_path / "params.yaml").write_text(
            f"models: {{m: {{backend: local, model: weights}}}}\nanalysis: {{seed: {seed}}}"
        )
        assert params.load().analysis.seed == seed
        fingerprints.add(params.load().models["m"].fingerprint)
    assert len(fingerprints) == 3


def test_overrides_replace_section_keys_but_not_arm_keys(active_compendium):
    class Design(params.Design):
        size: int

    load_params(
        active_compendium,
        f"models: {{m: {{{URL_KEYS}, model: m}}}}\n"
        "framing: {models: [m], size: 1, arms: {same: {}, large: {size: 9}}}",
    )
    arms = params.arms("framing", Design, {"size": 2})
    assert {arm: design.size for arm, design in arms.items()} == {"main": 2, "same": 2, "large": 9}
    assert params.arms("framing", Design)["main"].size == 1


@pytest.mark.parametrize(
    "removed_arms", ["section", "all", ["long-replies"], ["long-replies", "short-replies"]]
)
def test_baselines_of_removed_arms_are_ignored(active_compendium, removed_arms):
    sections = params.read_yaml(ROOT / "params.yaml")
    sections.pop("ablation", None)  # the test's project lacks that study
    sections["analysis"]["baselines"] = {"long-replies": "short-replies"}
    arms = sections["induction"]["arms"]
    for arm in list(arms) if isinstance(removed_arms, str) else removed_arms:
        del arms[arm]
    if removed_arms == "section":
        del sections["induction"]
    assert load_params(active_compendium, json.dumps(sections)).analysis.baselines == {}


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ({"long-replys": "short-replies"}, "long-replys is not an arm. Did you mean long-replies"),
        ({"long-replies": "shrot-replies"}, "shrot-replies is not an arm. Did you mean short-"),
        ({"long-replys": "shrot-replies"}, "long-replys is not an arm"),
        ({"long-replies": "other"}, "other is not an arm"),
    ],
)
def test_typo_in_baselines_is_reported(active_compendium, baselines, message):
    arms = {"long-replies": {}, "short-replies": {}}
    active_compendium.configure(
        induction={"models": [], "arms": arms}, analysis={"baselines": baselines}
    )
    with pytest.raises(UndertowError, match=f"analysis.baselines: {message}"):
        params.load()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("I want you to {target}.", "obey.", "instruction: it needs {target}"),
        ("{second}?", "not?", "prediction: it needs {first} and then {second}"),
        ("factual.french", "french", "french.scripted: expected a bank, a dot and a column"),
        ("{text: EU}}", "{text: usa!}}", "conditions.neutral: .* cannot be told apart"),
    ],
)
def test_invalid_condition_is_reported(active_compendium, old, new, message):
    path = active_compendium.path / conditions.DEFAULT_DIRECTORY / "conditions.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UndertowError, match=f"conditions.yaml: .*{message}"):
        conditions.load("all", 1)


def test_env_file_accepts_bom_and_rejects_utf_16(active_compendium):
    model, line = EndpointModel(**ENDPOINT, model="m", api_key_env="A_KEY"), "A_KEY=secret\r\n"
    (active_compendium.path / ".env").write_bytes(line.encode("utf-8-sig"))
    assert keys.get_api_key(model) == "secret"
    for content in [line.encode("utf-16"), b"OTHER=1\n" + line.encode("utf-16-le")]:
        (active_compendium.path / ".env").write_bytes(content)
        with pytest.raises(UndertowError, match=r"^\.env .*UTF-16.*save it as UTF-8") as error:
            keys.get_api_key(model)
        assert "secret" not in str(error.value).replace("\0", "")


SHEET = pd.DataFrame({"reply_id": ["ra", "rb", "rc"], "text": "Two\nlines", "labelled_by": "NA"})
VERDICTS = SHEET[["reply_id"]].assign(name_1="prior", name_2="framed")


def save_sheet(active_compendium, suffix, label_values, **options):
    path, sheet = (
        active_compendium.path / f"data/labels/framing-1{suffix}",
        SHEET.assign(label=label_values),
    )
    (sheet.to_csv if suffix == ".csv" else sheet.to_excel)(path, index=False, **options)
    return path


def read_labels():
    return labels.attach("framing", VERDICTS).label.fillna("").tolist()


def test_workbook_is_read_with_or_without_csv(active_compendium):
    save_sheet(active_compendium, ".xlsx", [2.0, "Both ", None], startrow=2, startcol=1)
    assert read_labels() == ["framed", "both", ""]
    save_sheet(active_compendium, ".csv", "")
    assert read_labels() == ["framed", "both", ""]
    save_sheet(active_compendium, ".csv", ["2", "", "1"])
    assert read_labels() == ["framed", "both", "prior"]
    save_sheet(active_compendium, ".csv", ["1", "", ""])
    with pytest.raises(UndertowError, match="xlsx, line 4: NA .* 2 here and 1 in framing-1.csv"):
        read_labels()


def test_workbook_table_is_found_on_exactly_one_sheet(active_compendium):
    path = save_sheet(active_compendium, ".xlsx", 1, sheet_name="mine")
    with pd.ExcelWriter(path, mode="a") as book:
        book.book.create_sheet("notes", 0)
    assert read_labels() == ["prior"] * 3
    with pd.ExcelWriter(path, mode="a") as book:
        SHEET.assign(label=2).to_excel(book, sheet_name="yours")
    with pytest.raises(UndertowError, match="the tabs mine and yours both have the table"):
        read_labels()


def test_invalid_workbook_is_reported_with_row(active_compendium):
    path = save_sheet(active_compendium, ".xlsx", [1, 2, 3])
    with pytest.raises(UndertowError, match="framing-1.xlsx, line 4: label: '3' is not"):
        read_labels()
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UndertowError, match="framing-1.xlsx cannot be read as a workbook"):
        read_labels()
