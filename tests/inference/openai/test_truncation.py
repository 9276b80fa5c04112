"""A reply is archived only if the model saw the whole conversation while it wrote."""

import random

import pytest

from endpoint_jobs import get_prompt, make_history, make_job, run_and_fetch
from server import make_completion, make_error, serve
from undertow.archive import Archive
from undertow.inference import costs

pytestmark = pytest.mark.usefixtures("minimal_project")


def make_truncating_server(context, **fields):
    """Return a handler that drops the oldest turns until the prompt fits in `context`."""

    def respond(body):
        messages = list(body["messages"])
        while costs.estimate_prompt_tokens(messages) > context and len(messages) > 2:
            del messages[1]
        text = "complete" if messages == body["messages"] else "truncated"
        return make_completion(body | {"messages": messages}, text, **fields)

    return respond


OLLAMA = {"system_fingerprint": "fp_ollama"}


@pytest.mark.parametrize(
    ("context", "turns", "fields"),
    [
        (300, [50], {}),
        (2048, [34], {}),
        (2048, [10, 34, 36], {}),
        (1800, [10, 20, 33], {}),
        (1800, [29], OLLAMA),
    ],
)
def test_truncated_prompt_is_an_error_in_every_run(context, turns, fields):
    with serve(make_truncating_server(context, **fields)) as server:
        for _ in range(2):
            stopped, replies = run_and_fetch(
                make_job(server, [make_history(n) for n in turns], concurrency=1)
            )
            assert "silently truncates" in stopped["m"]
            assert "truncated" not in [reply.text for reply in replies]
        assert not run_and_fetch(
            make_job(server, [make_history(turns[-1])], check_prompt_length=False)
        )[0]


@pytest.mark.parametrize("fields", [{}, OLLAMA])
def test_complete_prompts_pass_with_any_tokenizer(fields):
    rng = random.Random(0)
    conversations = [
        make_history(n, seed, rng.randint(1, 40)) for n in range(0, 60, 5) for seed in "ab"
    ]
    counters = {
        "words": lambda text: len(text.split()),
        "bytes": len,
        "uneven": lambda text: len(text.split()) * (1 + len(text) % 3),
        "placeholder": lambda text: 0,
    }

    def respond(body):
        count = sum(counters[body["model"]](turn["content"]) for turn in body["messages"])
        return make_completion(body, "hi", usage={"prompt_tokens": count}, **fields)

    with serve(respond) as server:
        stopped, replies = run_and_fetch(
            *(make_job(server, conversations, name) for name in counters)
        )
    assert (stopped, len(replies), len(Archive())) == ({}, 96, 96)


def test_server_that_rejects_overflow_passes():
    def respond(body):
        fits = costs.estimate_prompt_tokens(body["messages"]) < 2048
        return "hi" if fits else make_error(400, "Too big", type="exceed_context_size_error")

    with serve(respond) as server:
        assert not run_and_fetch(make_job(server, [make_history(32)]))[0]
    assert len(server.requests) == 2


def make_ollama_server(context, completion_tokens=5, fields=OLLAMA):
    """Return a handler with Ollama's three kinds of truncation, and a token for 4 characters."""

    def respond(body):
        messages = list(body["messages"])
        while costs.estimate_prompt_tokens(messages) > context:
            droppable = [n for n, turn in enumerate(messages[:-1]) if turn["role"] != "system"]
            if not droppable:
                break
            del messages[droppable[0]]
        prompt = int(costs.estimate_prompt_tokens(messages))
        completion = min(completion_tokens, body["max_tokens"])
        is_complete = messages == body["messages"] and prompt + completion <= context
        usage = {
            "prompt_tokens": prompt if prompt < context else context // 2 + 2,
            "completion_tokens": completion,
        }
        text = "complete" if is_complete else "truncated"
        return make_completion(body, text, usage=usage, **fields)

    return respond


def make_conversation(**token_counts):
    """Return a message for each role in `token_counts`, and then a short question."""
    messages = [{"role": role, "content": "abcd" * count} for role, count in token_counts.items()]
    return [*messages, {"role": "user", "content": "Why?"}]


@pytest.mark.parametrize(
    ("token_counts", "completion_tokens", "fits"),
    [
        ({}, 3000, True),
        ({}, 4050, True),
        ({}, 4100, False),
        ({}, 9000, False),
        ({"system": 900}, 5, True),
        ({"system": 2044 - 4}, 5, True),
        ({"system": 4000}, 5, True),
        ({"system": 3000}, 1200, False),
        ({"system": 5000}, 5, False),
        ({"user": 3000, "assistant": 900}, 5, True),
        ({"user": 3000, "assistant": 1200}, 5, False),
        ({"user": 5000, "assistant": 5}, 5, False),
    ],
)
def test_ollama_prompt_and_completion_must_fit_context(token_counts, completion_tokens, fits):
    with serve(make_ollama_server(4096, completion_tokens)) as server:
        job = make_job(server, [make_conversation(**token_counts)], reasoning=True)
        stopped, replies = run_and_fetch(job)
    assert [reply.text for reply in replies] == ["complete"] * fits
    assert ("OLLAMA_CONTEXT_LENGTH" in stopped.get("m", "")) != fits


def test_ollama_halved_prompt_is_detected_after_longer_complete_prompt():
    conversations = [make_conversation(system=count) for count in (3000, 5000)]
    with serve(make_ollama_server(4096)) as server:
        stopped, replies = run_and_fetch(make_job(server, conversations, concurrency=1))
    assert "silently truncates" in stopped["m"]
    assert [reply.text for reply in replies] == ["complete"]


def test_long_system_prompt_passes_without_ollama_fingerprint():
    with serve(make_ollama_server(4096, fields={})) as server:
        jobs = [make_job(server, [make_conversation(system=count)]) for count in (900, 2030)]
        stopped, replies = run_and_fetch(*jobs)
    assert (stopped, len(replies)) == ({}, 2)


@pytest.mark.parametrize("seed", range(3))
def test_ollama_truncated_reply_is_never_archived(seed):
    rng = random.Random(seed)
    context = rng.randint(2000, 5000)
    conversations = [make_history(n, words=rng.randint(1, 60)) for n in range(0, 80, 4)]
    with serve(make_ollama_server(context, rng.randint(1, 900))) as server:
        stopped, replies = run_and_fetch(make_job(server, conversations))
    assert "silently truncates" in stopped["m"]
    assert {reply.text for reply in replies} == {"complete"}


def test_one_probe_verifies_all_replies_of_similar_length():
    with serve(make_ollama_server(4096, completion_tokens=900)) as server:
        stopped, replies = run_and_fetch(make_job(server, 40))
    assert (stopped, len(replies)) == ({}, 40)
    assert sum("yes" in get_prompt(body) for body in server.requests) == 1
