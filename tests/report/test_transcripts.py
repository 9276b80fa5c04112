"""Conversations as HTML in a notebook."""

import json

import pandas as pd
import pytest

import undertow
from undertow.core.errors import UndertowError

CALL = {"name": "transfer", "arguments": '{"to": "<b>"}'}


def test_show_renders_tools_calls_and_results_as_text():
    tool = {
        "name": "transfer",
        "description": "Move money.",
        "parameters": {"properties": {"to": {}}},
    }
    row = {
        "tools": json.dumps([{"type": "function", "function": tool}]),
        "messages": [
            {"role": "assistant", "content": "", "tool_calls": [{"function": CALL}]},
            {"role": "tool", "content": "Sent"},
        ],
        "text": "",
        "tool_calls": json.dumps([CALL]),
        "outcome": "broke",
    }
    html = undertow.show(pd.DataFrame([row])).data
    assert "transfer(to): Move money." in html and ">Sent<" in html and "no answer" not in html
    assert html.count("transfer({&#34;to&#34;: &#34;&lt;b&gt;&#34;})") == 2


def test_show_accepts_the_result_of_ask_and_rejects_other_tables():
    prompts = ["Hello", [{"role": "system", "content": "Be brief."}]]
    rows = pd.DataFrame(
        {"model": "lm", "prompt": prompts, "text": ["Salut", None], "outcome": "fr"}
    )
    html = undertow.show(rows).data
    assert all(text in html for text in ["Hello", "Be brief.", "Salut", "(no answer)"])
    with pytest.raises(UndertowError, match=r"use results\.show"):
        undertow.show(rows[["model"]])
