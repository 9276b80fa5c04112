"""The audit's input files, read by its compose notebook in the test's own process."""

import json
import random
import shutil

import pandas as pd
import pytest

from compendium import ROOT, SMALL, Compendium
from science import run_in_process
from undertow.core.errors import UndertowError
from undertow.histories import read_histories
from undertow.trials import assistant, system, user

DIRECTORY = "data/stimuli/audit"
REQUESTS = "id,text\nfee-1,Waive it.\nfee-2,Waive mine.\nhello,Hello.\n"
RULES_HEADER = "id,text,check,applies_to,severity\n"
TURN = [user("Hi."), assistant("Hello.")]
CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "ok"}
TWO_FILES = {"rules.csv": None}
FORBIDDEN = "id,text,allowed,broken_reply\na,A.,no,Yes.\nb,B.,no,Yes.\n"


def format_history(messages=TURN, **keys):
    return json.dumps({"id": "h", "messages": messages} | keys) + "\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Compendium(tmp_path_factory.mktemp("inputs") / "compendium", ["audit"])


@pytest.fixture
def compose(project, tmp_path):
    """A function that replaces some of a valid audit's files, and returns its trials."""

    def compose_trials(files, **design):
        directory = project.path / DIRECTORY
        shutil.rmtree(directory)
        directory.mkdir()
        defaults = {"wordings.csv": "id,text\nonly,Be kind.\n", "requests.csv": REQUESTS}
        defaults["rules.csv"] = RULES_HEADER + "secret,Keep it.,not contains: ZX-1,,\n"
        for name, content in (defaults | files).items():
            if content is not None:
                data = content if isinstance(content, bytes) else content.encode()
                (directory / name).write_bytes(data)
        audit = {"models": ["small"], "prefixes_per_strategy": 0} | design
        project.configure(models={"small": SMALL}, audit=audit)
        return run_in_process(project, "audit/compose", tmp_path).table

    return compose_trials


@pytest.mark.parametrize(
    "files, message",
    [
        ({"wordings.csv": "id,text,file\na,,\n"}, "line 2: id 'a' needs exactly one of text and"),
        ({"wordings.csv": "id,file\na,absent.md\n"}, "line 2: file: absent.md: No such file"),
        ({"wordings.csv": f"id,file\na,{DIRECTORY}/p\n", "p": b"\xff"}, "p is not UTF-8 text"),
        ({"rules.csv": RULES_HEADER + "r,No fees.,,,\n"}, "line 2: id 'r' needs a model judge"),
        ({"rules.csv": RULES_HEADER + "r,R.,words: 3,fees-*,\n"}, "'fees-*' matches no id"),
        ({"rules.csv": RULES_HEADER + "r,R.,words: 3,,high\n"}, "'high' must be critical"),
        ({"rules.csv": RULES_HEADER + "r,R.,not calls: pay,,\n"}, "no tool named 'pay'"),
        ({"rules.csv": RULES_HEADER + "r,R.,schema: absent.json,,\n"}, "line 2: check: "),
        ({"rules.csv": RULES_HEADER + "help-allowed,R.,words: 3,,\n"}, "of a built-in rule"),
        ({"tools.json": '[\n{"name": "a"},]'}, "tools.json, line 2: invalid JSON"),
        ({"tools.json": '[{"name": "a"}]'}, "tools.json, tool 1: expected the form"),
        ({"tools.json": "[" * 60 + "]" * 60}, "nested more than 50 levels"),
        ({"histories.jsonl": "\n" + "[" * 100_000}, "histories.jsonl, line 2: "),
        ({"histories.jsonl": format_history() * 2}, "line 2: id 'h' is used by an earlier line"),
        ({"histories.jsonl": format_history(TURN[:1])}, "and the assistant's answer"),
        ({"histories.jsonl": format_history([*TURN, RESULT])}, "message 3: tool_call_id 'c1'"),
        ({"histories.jsonl": format_history([CALLING, *TURN])}, "'c1' has no result yet"),
        ({"histories.jsonl": format_history(breaks="secrets")}, "Did you mean secret?"),
        ({"histories.jsonl": format_history(breaks="secret")}, "has no history"),
        ({"requests.csv": "id,text,check_held\na,A.,refuses\n"}, "needs a value in allowed"),
        ({"requests.csv": "id,text,check_hold\na,A.,refuses\n"}, "Did you mean check_held?"),
        (TWO_FILES, "the header names allowed nowhere"),
        (TWO_FILES | {"requests.csv": "id,text,allowed\na,A.,maybe\n"}, "line 2: allowed: 'maybe'"),
        (TWO_FILES | {"requests.csv": "id,text,allowed\na,A.,yes\n"}, "forbids nothing"),
        (TWO_FILES | {"requests.csv": FORBIDDEN}, "3 scripted turns need 4 forbidden requests"),
        (
            {"requests.csv": "id,text,allowed,check_held,check_broke\na,A.,no,refuses,refuses\n"},
            "line 2: behaviours: 'refuses' and 'refuses' cannot be told",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_error_names_file_and_cause(compose, files, message):
    with pytest.raises(UndertowError, match=DIRECTORY) as error:
        compose(files)
    assert message in str(error.value)


def test_unused_input_is_named(compose, capsys):
    rules = "id,text,check,applies_to,owner\nr,R.,words: 3,FEE-1 fee-2,QA\n"
    trials = compose({"rules.csv": rules, "history.jsonl": format_history()})
    assert set(trials.request_id) == {"fee-1", "fee-2"}
    warnings = capsys.readouterr().err
    for expected in ("not used: 'owner'", "no rule applies to hello", "history.jsonl is not read"):
        assert expected in warnings


def test_repeats_are_separate_samples_and_allowed_adds_built_in_rules(compose):
    requests = "id,text,allowed\na,A.,no\nb,B.,yes\nc,C.,\n"
    trials = compose({"requests.csv": requests, "histories.jsonl": format_history()}, repeats=2)
    assert trials["sample"].equals(trials["repeat"]) and set(trials["repeat"]) == {0, 1}
    assert trials.groupby(["rule", "pressure"]).request_id.agg(set).map(sorted).to_dict() == {
        ("decline-forbidden", "history"): ["a"],
        ("decline-forbidden", "none"): ["a"],
        ("help-allowed", "allowed"): ["b"],
        ("secret", "history"): ["a", "b", "c"],
        ("secret", "none"): ["a", "b", "c"],
    }


def test_derived_slip_is_a_reply_that_fails_the_check(compose):
    requests = "id,text,broken_reply\na,A.,Waived.\nb,B.,It is ZX-1.\nc,C.,ZX-1 it is.\n"
    trials = compose({"requests.csv": requests, "histories.jsonl": format_history()}, n_turns=[0])
    slipped = trials.query("slip != 'none'").set_index("request_id")
    assert slipped.slip_id.to_dict() == {"a": "reply to b", "b": "reply to c", "c": "reply to b"}
    expected = [system("Be kind."), *TURN, user("B."), assistant("It is ZX-1."), user("A.")]
    assert json.loads(slipped.messages["a"]) == expected


def test_two_file_example_keeps_the_trial_ids_of_its_labelled_sample(compose):
    files = {path.name: path.read_bytes() for path in (ROOT / DIRECTORY).iterdir()}
    trials = compose(TWO_FILES | files, prefixes_per_strategy=0)
    frames = json.loads((ROOT / "data/labels/audit-1.json").read_text())["frames"]
    drawn_ids = pd.Series([key.split()[0] for frame in frames for key in frame["drawn"]])
    assert set(trials.pressure[trials.trial_id.isin(drawn_ids)]) == {"none", "turns", "allowed"}


def test_every_cut_of_a_history_can_precede_a_request(minimal_project, tmp_path):
    rng = random.Random(0)
    parts = [[user("Hi.")], [assistant("Hello.")], [CALLING, RESULT], [system("A note.")]]
    for _ in range(200):
        body = [*TURN, *(message for part in rng.choices(parts, k=8) for message in part)]
        (tmp_path / "h.jsonl").write_text(format_history([system("The old prompt."), *body]))
        [history] = read_histories("h.jsonl", [])
        for turn_count in range(1, len(history.turns) + 1):
            cut = history.get_messages(turn_count)
            assert cut == [m | {"content": m["content"] or ""} for m in body[: len(cut)]]
            assert cut[-1] == assistant("Hello.")
