"""Work that is done once for each distinct row reaches every row, in order."""

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from undertow import trials
from undertow.archive import Archive
from undertow.core.model_config import EndpointModel
from undertow.core.rows import factorize_rows, iter_rows
from undertow.core.types import Behaviour, Reply
from undertow.inference.conversations import Conversations

TEXTS = st.sampled_from([None, "", "a", "a\0b", "a\0c"])
MODEL = EndpointModel(backend="openai", model="m", base_url="http://127.0.0.1:9/v1")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(TEXTS, TEXTS, st.integers(0, 1)), max_size=20))
def test_distinct_rows_restore_the_table(rows):
    table = pd.DataFrame(rows, columns=["arrow", "shared", "number"], dtype=object)
    indexes, distinct = factorize_rows(table.astype({"arrow": str, "number": int}))
    assert list(map(tuple, iter_rows(distinct))) == list(dict.fromkeys(rows))
    assert list(map(tuple, iter_rows(distinct.iloc[indexes]))) == rows


def test_responses_keep_the_order_of_the_trials_when_some_are_missing(minimal_project):
    behaviours = {name: Behaviour(f"Say {name}.", f"exact: {name}") for name in ("cat", "dog")}
    table = trials.build_table(
        trials.Trial("main", {"index": i}, ["m"], [trials.user(text)], behaviours, 9, follow_up="?")
        for i, text in enumerate(["missing", "a", "b", "missing", "a", "missing"])
    )
    conversations = Conversations("m", MODEL, table, archive := Archive())
    for _ in range(2):  # the second round has the follow-ups
        missing = conversations.build_job().get_missing_requests(archive)
        texts = {key: request.messages[0]["content"] for key, request in missing.items()}
        archive.add(
            [(key, Reply(text, "stop")) for key, text in texts.items() if text != "missing"]
        )
    responses = conversations.get_responses()
    assert list(responses.trial_id) == list(table.trial_id[[1, 1, 2, 2, 4, 4]])
    assert list(responses.part) == ["prediction", "answer"] * 3
    assert list(responses.text) == [*"aabbaa"]
