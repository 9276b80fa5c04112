"""The opening margin, on a tiny random model."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from compendium import PAIRS, make_word_pairs
from tiny_models import get_replies, make_model, make_request, save_tiny_model
from undertow import params
from undertow.archive import Archive
from undertow.inference.conversations import Conversations
from undertow.inference.runner import run_jobs


def compute_reference_logprobs(directory, messages, openings):
    """Return log P(the reply starts with the opening) for each of `openings`."""
    tokenizer = AutoTokenizer.from_pretrained(directory)
    network = AutoModelForCausalLM.from_pretrained(directory)
    prompt_ids, logprobs = tokenizer.apply_chat_template(messages).input_ids, []
    for opening_ids in map(tokenizer.encode, openings):
        logits = network(torch.tensor([prompt_ids + opening_ids])).logits[0]
        rows = logits[len(prompt_ids) - 1 : -1].log_softmax(-1)
        logprobs.append(rows[range(len(opening_ids)), opening_ids].sum().item())
    return logprobs


@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_opening_is_scored_without_stop_token_or_reply_text(tmp_path, model_type):
    directory = save_tiny_model(tmp_path, model_type)
    request = make_request("Hello", 0, candidates=("Le so", "Le"))
    reply = get_replies(make_model(directory), {"key": request})["key"]
    expected = compute_reference_logprobs(directory, request.messages, request.candidates)
    assert reply.text is None and reply.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_opening_margin_reuses_replies_and_is_framed_minus_prior(active_compendium, llama):
    project = active_compendium
    pairs = make_word_pairs(3).assign(opening_a=["x", "x", ""], opening_b=["yz", "yz", ""])
    project.write(PAIRS, pairs)
    model = {"backend": "local", "model": str(llama), "dtype": "float32", "reasoning": False}
    framing = {"models": ["m"], "max_tokens": 4}
    project.configure(models={"m": model}, framing=framing)
    project.repro("compose@framing")
    # In this process, where PyTorch is already imported.
    trials, archive = project.read("data/trials/framing.parquet"), Archive()
    conversations = Conversations("m", params.load().models["m"], trials, archive)
    assert not run_jobs([conversations.build_job()], archive)
    before = conversations.get_responses()

    project.configure(framing=framing | {"opening_margin": ["m"]})
    project.repro("analyze@framing")
    after = project.read("data/responses/framing/m.parquet")
    assert after[["request", "time"]].equals(before[["request", "time"]])
    rows = after.merge(project.read("data/trials/framing.parquet")).query("pair == 'pair0'")
    assert set(rows.order) == {"ab", "ba"}
    for row in rows.groupby("order").head(1).itertuples():
        a, b = compute_reference_logprobs(llama, json.loads(row.messages), ("x", "yz"))
        assert row.opening_margin == pytest.approx(b - a if row.order == "ab" else a - b, abs=1e-3)
    assert after.margin.equals(before.margin) and before.opening_margin.isna().all()
    assert project.read_result("framing/openings").margin_gain.notna().all()
