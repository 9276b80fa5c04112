"""The embedded judge's batching, on a tiny random DeBERTa. It runs on CUDA where there is one."""

import random

import pytest
import torch
from transformers import AutoTokenizer, DebertaV2Config, DebertaV2ForSequenceClassification

from undertow.core.model_config import EntailmentModel
from undertow.core.types import Request
from undertow.inference import entailment

CONFIG = DebertaV2Config(
    vocab_size=258,
    hidden_size=32,
    intermediate_size=64,
    pooler_hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    initializer_range=0.25,
    relative_attention=True,
    position_buckets=256,
    pos_att_type=["p2c", "c2p"],
    share_att_key=True,
)


def test_scores_match_transformers_and_arrive_after_each_chunk(llama, tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = DebertaV2ForSequenceClassification(CONFIG).eval().bfloat16().float()
    network.save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(llama, pad_token="<|end|>")
    tokenizer.save_pretrained(tmp_path)
    rng, requests = random.Random(0), {}
    for index in range(20):
        texts = ["".join(rng.choices("abc ", k=rng.randint(1, 60))) for _ in range(2)]
        messages = [{"role": "passage", "content": text} for text in texts]
        requests[str(index)] = Request(messages, None, candidates=("Yes.", "Not at all."))
    model = EntailmentModel(model=str(tmp_path))
    scorer, replies, reply_counts = entailment.Scorer(model), {}, []
    scorer.chunk_tokens = 400
    scorer.network.register_forward_hook(lambda *_: reply_counts.append(len(replies)))
    monkeypatch.setattr(entailment, "Scorer", lambda _: scorer)
    entailment.answer(model, requests, replies.__setitem__)
    assert len(set(reply_counts)) > 4
    for key, request in requests.items():
        expected = []
        for message in request.messages:
            for hypothesis in request.candidates:
                inputs = tokenizer(message["content"], hypothesis, return_tensors="pt")
                [(entailed, not_entailed)] = network(**inputs).logits.tolist()
                expected.append(entailed - not_entailed)
        assert replies[key].logprobs == pytest.approx(expected, abs=0.3)
