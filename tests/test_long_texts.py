"""Trials that repeat long texts: one copy of each, stable hashes, and the limits."""

import hashlib
import json
import random
import tracemalloc

import pandas as pd
import pytest

from undertow import message_store, parquet, trials
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Behaviour
from undertow.inference.conversations import Conversations

MODEL = EndpointModel(backend="openai", model="é", base_url="http://127.0.0.1:9/v1")
BEHAVIOURS = {name: Behaviour("", f"exact: {name}") for name in "ab"}


def make_trial(index, *messages):
    return trials.Trial("main", {"index": index}, ["m"], list(messages), BEHAVIOURS, 5)


@pytest.mark.usefixtures("minimal_project")
def test_long_prompt_is_stored_once(tmp_path, monkeypatch):
    prompt, path = trials.system("Süß. " * 100_000), tmp_path / "trials.parquet"
    tracemalloc.start()
    table = trials.build_table(make_trial(n, prompt, trials.user(f"q{n}")) for n in range(200))
    parquet.write_table(table, path)
    monkeypatch.setattr(message_store, "_texts_by_digest", {})
    message_store._store_text.cache_clear()
    job = Conversations("m", MODEL, parquet.read_table(path, ""), Archive()).build_job()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    message_store._store_text.cache_clear()

    expected = [[prompt, trials.user(f"q{n}")] for n in range(200)]
    assert [request.messages for request in job.requests.values()] == expected
    assert peak_bytes < 20e6
    assert pd.read_parquet(path).memory_usage(deep=True).sum() < 1e6


def test_long_message_is_shortened_for_display():
    text = str(make_trial(0, trials.system("a" + "x" * 10**6 + "z")))
    assert len(text) < 2100 and "998,002 more characters" in text and text.endswith("z")


def test_texts_over_the_limits_are_rejected(monkeypatch):
    with pytest.raises(UndertowError, match="system message has 4,000,001 characters"):
        make_trial(0, trials.system("x" * 4_000_001))
    monkeypatch.setattr(trials, "MAX_STUDY_LENGTH", 100_000)
    trials.build_table(make_trial(n, trials.user("x" * 30_000)) for n in range(9))
    with pytest.raises(UndertowError, match="After 4 trials"):
        trials.build_table(make_trial(n, trials.user(str(n) * 30_000)) for n in range(9))


def test_request_hash_matches_the_archive_format():
    rng = random.Random(0)
    for _ in range(200):
        messages = [
            trials.user("".join(rng.choices('a"\\\né😀', k=3))) | rng.choice([{}, {"name": "n"}])
            for _ in range(rng.randrange(4))
        ]
        request = MODEL.build_request(messages, 5, rng.random(), rng.randrange(3))
        fields = [MODEL.identity, messages, 1024, request.temperature, request.repeat, []]
        digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        assert MODEL.hash_request(request) == digest[:32]


def test_messages_mutated_between_trials_are_encoded_again():
    def iter_trials():
        messages = [trials.user("")]
        for index in range(3):
            messages[0]["content"] = str(index // 2)
            yield trials.Trial("main", {"index": index}, ["m"], messages, BEHAVIOURS, max_tokens=1)

    table = trials.build_table(iter_trials())
    assert [json.loads(messages)[0]["content"] for messages in table.messages] == ["0", "0", "1"]


def test_nested_tool_fields_mutated_between_trials_are_encoded_again():
    tools, names, rows = [{"type": "function", "function": {}}], [*"aaabba"], []
    for name in names:
        tools[0]["function"]["name"] = name
        trial = trials.Trial("main", {}, ["m"], [trials.user("Hi")], BEHAVIOURS, 1, tools=tools)
        rows.append(trial.to_row())
    assert [json.loads(row["tools"])[0]["function"]["name"] for row in rows] == names
