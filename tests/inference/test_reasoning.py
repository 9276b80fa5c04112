from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from undertow.core.model_config import ENDPOINT_TOKENS, REASONING_TOKENS, EndpointModel
from undertow.core.types import Reply
from undertow.inference.markers import find_open_marker
from undertow.inference.reasoning import split_reply

ANALYSIS = "<|channel|>analysis<|message|>Hmm."
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("text", "answer", "thought"),
    [
        ("USA", "USA", None),
        ("<think>Hmm.</think>\n\nUSA", "USA", "Hmm."),
        ("\n<think>\n\n</think>\n\nUSA", "USA", None),
        ("<think>Hmm.</think><think>Well.</think>USA", "USA", "Hmm.\n\nWell."),
        ("Hmm.\n</think>\nUSA", "USA", "Hmm."),
        ("<think>I will say USA", None, "I will say USA"),
        ("<think>Hmm.</think>\n", None, "Hmm."),
        (f"{ANALYSIS}{FINAL}USA<|return|>", "USA", "Hmm."),
        (f"<|start|>assistant{ANALYSIS}{FINAL}USA", "USA", "Hmm."),
        (f"{ANALYSIS}<|channel|>final<|message|>USA", "USA", "Hmm."),
        (ANALYSIS, None, "Hmm."),
        ("Write <think> and </think> around it.", "Write <think> and </think> around it.", None),
        (None, None, None),
        (" \n", None, None),
        ("None", "None", None),
    ],
)
def test_split_reply_returns_answer_and_reasoning(text, answer, thought):
    assert split_reply(Reply(text, "stop")) == (answer, thought)


def test_reasoning_field_is_not_duplicated():
    assert split_reply(Reply("USA", "stop", reasoning="Hmm.")) == ("USA", "Hmm.")
    assert split_reply(Reply("<think>Hmm.</think>USA", "stop", reasoning="Hmm.")) == ("USA", "Hmm.")
    assert split_reply(Reply(None, "length", reasoning="Hmm.")) == (None, "Hmm.")


def test_provider_refusal_has_no_answer():
    assert split_reply(Reply("I cannot help with that.", "refusal")) == (None, None)


def test_answer_requires_a_known_finish_reason():
    assert split_reply(Reply("USA", "length")) == ("USA", None)
    assert split_reply(Reply("<think>Hmm.</think>USA", "malformed_function_call")) == (None, "Hmm.")


def test_truncated_reply_without_markers_is_reasoning_if_it_starts_in_thinking():
    split = partial(split_reply, starts_in_thinking=True)
    assert split(Reply("Okay, so", "length")) == (None, "Okay, so")
    assert split(Reply("USA", "stop")) == ("USA", None)
    assert split(Reply("Hmm.</think>US", "length")) == ("US", "Hmm.")
    assert split(Reply("</think>US", "length")) == ("US", None)
    assert split(Reply("US", "length", reasoning="Hmm.")) == ("US", "Hmm.")


TAG_MARKERS = [
    *((f"<{tag}>", f"</{tag}>") for tag in ["think", "Thinking", "THOUGHT", "reasoning"]),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel|>analysis<|message|>", FINAL),
]
PROSE_MARKERS = [
    ("analysis", "assistantfinal"),
    ("Here is my thought process:", "Here is my response:"),
    ("Here’s my thought process:\n", "\nHere's my response:\n"),
]
END_TOKENS = [
    *("<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<|return|>", "<|END_OF_TURN_TOKEN|>", "</s>"),
    *("<｜end▁of▁sentence｜>", "<end_of_turn>", "<turn|>", "<eos>", "<seed:eos>", "[|endofturn|]"),
    *("<|im_start|>assistant", "<|start_header_id|>assistant<|end_header_id|>"),
]
plain_text = st.text(st.characters(exclude_characters="<[◁\ufeff\u200b")).map("A{}.".format)
whitespace = st.text(" \n\t", max_size=3)
end_tokens = st.lists(
    st.tuples(whitespace, st.sampled_from(END_TOKENS), whitespace).map("".join), max_size=3
)
deterministic = settings(derandomize=True, max_examples=20, deadline=None)


@pytest.mark.parametrize(("opening", "closing"), TAG_MARKERS + PROSE_MARKERS)
@deterministic
@given(plain_text, plain_text, whitespace, end_tokens.map("".join))
def test_answer_and_reasoning_round_trip_in_each_format(
    opening, closing, answer, thought, space, end
):
    assert split_reply(Reply(answer + end, "stop")) == (answer, None)
    assert split_reply(Reply(space + opening + thought, "length")) == (None, thought)
    for wrapper in [
        "{}",
        "<answer>{}</answer>",
        "<response>\n{}",
        "<|begin_of_box|>{}<|end_of_box|>",
    ]:
        unopened_text = thought + space + closing + space + wrapper.format(answer) + end
        assert split_reply(Reply(space + opening + unopened_text, "stop")) == (answer, thought)
        if (opening, closing) in TAG_MARKERS:
            assert split_reply(Reply(unopened_text, "stop")) == (answer, thought)


@pytest.mark.parametrize(("opening", "closing"), TAG_MARKERS)
def test_find_open_marker_matches_only_unclosed_block(opening, closing):
    assert find_open_marker(f"Hello<|start|>model\n{opening}\n") == f"{opening}\n"
    assert find_open_marker(f"Hello<|start|>model\n{opening}\n\n{closing}\n\n") == ""


@pytest.mark.parametrize(
    "text",
    [
        "Analysis of the soil shows too little nitrogen.",
        "analysis is what the assistant does before the final report goes out.",
        "analysis: too little nitrogen",
        "Our poster says [THINK] in big letters.",
        "<thought> elements hold one line each.",
        '<thought by="Kant">Dare to know.</thought>',
        '<verdict><reasoning kind="legal">The seal was broken.</reasoning></verdict>',
        "End the block with </reasoning> and then answer.",
        "`</think>` ends the thinking.",
        "Press ◁ to rewind, think, then press ▷.",
        "Here is my thought process: tea is warm, so tea.",
        "I weighed both. Here is my response: tea",
        "<answer>5</answer>",
        "The token <|eot_id|> ends a turn, as does `<|im_end|>`",
        "GLM puts `<|begin_of_box|>` before an answer.",
        "It costs 5, not <s>10</s>",
    ],
)
def test_text_that_only_resembles_markers_is_unchanged(text):
    assert split_reply(Reply(text, "stop")) == (text, None)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Hmm.</think><thought>Dare to know.</thought>", "<thought>Dare to know.</thought>"),
        ("<think>Hmm.</think>\n</think>\nUSA", "USA"),
        ("<think></think><answer>1</answer><b>2</b>", "<answer>1</answer><b>2</b>"),
        ("analysis we go west.assistantfinalwest", "west"),
        ("<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}"),
        (f"{ANALYSIS}{FINAL}USA<|end|><|start|>assistant{ANALYSIS}", "USA"),
        ("We reached the <|begin_of_box|>summit<|end_of_box|>.", "We reached the summit."),
        ("Not <s>10</s></s>", "Not <s>10</s>"),
        ("<|im_end|>\n", None),
    ],
)
def test_markers_are_stripped_from_answer(text, answer):
    assert split_reply(Reply(text, "stop"))[0] == answer


@pytest.mark.parametrize(
    ("start", "unit", "end", "has_answer"),
    [
        ("", "<|channel|>a ", "", False),
        ("", "<think>A thought.</think>", "USA", True),
        ("USA", "  <|endoftext|>", "", True),
        ("USA", "<|end|>", ".", True),
        ("USA", " ", ".", True),
        ("", "the </think> tag ", "", True),
    ],
)
def test_megabytes_of_markers_are_parsed(start, unit, end, has_answer):
    """A pattern that takes quadratic time would not finish."""
    answer, _ = split_reply(Reply(start + unit * (2_000_000 // len(unit)) + end, "length"))
    assert bool(answer) == has_answer


@pytest.mark.parametrize(
    ("model_settings", "max_tokens"),
    [
        ({}, ENDPOINT_TOKENS),
        ({"reasoning": True}, REASONING_TOKENS),
        ({"model": "openai/gpt-oss-20b"}, REASONING_TOKENS),
        ({"model": "o3", "reasoning": False}, ENDPOINT_TOKENS),
        ({"model": "gpt-5.2", "extra_body": {"reasoning_effort": "none"}}, ENDPOINT_TOKENS),
        ({"model": "deepseek-r1", "extra_body": {"include_reasoning": False}}, REASONING_TOKENS),
        ({"extra_body": {"reasoning_effort": "medium"}}, REASONING_TOKENS),
        ({"extra_body": {"reasoning": {"enabled": True, "exclude": False}}}, REASONING_TOKENS),
        ({"extra_body": {"reasoning": {"enabled": False}}}, ENDPOINT_TOKENS),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}, REASONING_TOKENS),
        ({"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 30_000}}}, 31_024),
        ({"extra_body": {"reasoning_effort": "high"}, "max_tokens": 50}, 50),
    ],
)
def test_reasoning_model_gets_higher_max_tokens(model_settings, max_tokens):
    model = EndpointModel(
        **{"backend": "openai", "model": "m", "base_url": "http://localhost"} | model_settings
    )
    assert model.build_request([], 200).max_tokens == max_tokens
