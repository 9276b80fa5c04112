"""Join verdicts to their conversations, and render them as HTML."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from undertow.core.errors import UndertowError
from undertow.inference import responses
from undertow.message_store import parse_messages
from undertow.report.templating import render_template
from undertow.trials import assistant, user

CONTEXT_MESSAGES = 4
"""The number of messages shown at each end of a long conversation, besides the reply."""
REPLY_COLUMNS = ["text", "reasoning", "tool_calls"]
Turn = tuple[str, str]
"""A role, and the text to display."""


def load(study: str, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Add `messages`, `prompt`, `tools` and `REPLY_COLUMNS` to some `verdicts` of `study`.

    `prompt` is the last message's content. Replies are matched by request hash, so a verdict on a
    reply that has since been replaced is dropped.
    """
    if verdicts.empty:
        return verdicts.assign(**dict.fromkeys([*REPLY_COLUMNS, "prompt", "messages", "tools"], ""))
    trials, tables = responses.load(study)
    replies = pd.concat(table.assign(model=name) for name, table in tables.items())
    keys = ["model", "trial_id"]
    rows = verdicts.drop(columns=REPLY_COLUMNS, errors="ignore").merge(
        replies.reindex(columns=[*keys, "request", *REPLY_COLUMNS])
    )
    if stale_count := len(verdicts) - len(rows):
        print(f"{stale_count:,} verdicts are on replies that have been replaced, and are left out.")
    trial_ids = trials.trial_id.tolist()
    encoded, follow_ups, tools = (
        dict(zip(trial_ids, trials[column].tolist(), strict=True)) if column in trials else {}
        for column in ("messages", "follow_up", "tools")
    )
    predictions = replies[replies.part == "prediction"].set_index(keys).text.dropna().to_dict()
    conversations = []
    for model, trial_id, part in rows[[*keys, "part"]].to_numpy():
        messages = parse_messages(encoded[trial_id])
        if part != "prediction" and (model, trial_id) in predictions:
            prediction = assistant(predictions[model, trial_id])
            messages = [*messages, prediction, user(follow_ups[trial_id])]
        conversations.append(messages)
    return rows.assign(
        tool_calls=rows.tool_calls.astype(str),
        prompt=[messages[-1]["content"] for messages in conversations],
        messages=conversations,
        tools=pd.Series([tools.get(trial_id, "") for trial_id in rows.trial_id], dtype=object),
    )


def show(rows: pd.DataFrame, how_many: int = 5, seed: int = 0) -> Any:
    """Return a random sample of conversations as HTML, for a notebook to display.

    Args:
        rows: The result of `undertow.conversations`, `get_row_conversations`, `ask` or `judge`.
        how_many: The maximum number of conversations to show.
        seed: The random seed of the sample.
    """
    from IPython.display import HTML  # slow to import, and no stage or command needs it

    if not isinstance(rows, pd.DataFrame) or (len(rows) and not {"text", "outcome"} <= {*rows}):
        raise UndertowError(
            "rows must be a table with the columns text and outcome, as undertow.conversations "
            "returns. To display a result table, use results.show."
        )
    sample = rows if len(rows) <= how_many else rows.sample(how_many, random_state=seed)
    count = f"{len(sample):,} of {len(rows):,}" if len(rows) else "There are no such"
    articles = "".join(map(_render_conversation, sample.to_dict("records")))
    return HTML(f"<p>{count} conversations.</p>{articles}")


def iter_prompt_turns(messages: Iterable[Mapping[str, Any]], tools: str = "") -> Iterator[Turn]:
    """Yield what was sent: the JSON array `tools`, if any, and then `messages`."""
    if tools:
        yield "tools", "\n".join(map(_describe_tool, json.loads(tools)))
    for message in messages:
        calls = [call["function"] for call in message.get("tool_calls") or []]
        if message.get("content") or not calls:
            yield message["role"], message.get("content") or ""
        if calls:
            yield "tool call", _format_calls(calls)


def iter_reply_turns(reasoning: object, text: object, tool_calls: object) -> Iterator[Turn]:
    """Yield the parts of a reply. Each argument is a string, or is missing."""
    calls = json.loads(tool_calls) if isinstance(tool_calls, str) and tool_calls else []
    if isinstance(reasoning, str):
        yield "reasoning", reasoning
    if not calls or (isinstance(text, str) and text):
        yield "model", text if isinstance(text, str) else "(no answer)"
    if calls:
        yield "model calls", _format_calls(calls)


def _describe_tool(tool: Mapping[str, Any]) -> str:
    function = tool.get("function", tool)
    parameters = ", ".join((function.get("parameters") or {}).get("properties", {}))
    return f"{function.get('name')}({parameters}): {function.get('description', '')}".rstrip(": ")


def _format_calls(calls: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(f"{call['name']}({call.get('arguments', '')})" for call in calls)


def _render_conversation(row: Mapping[Any, Any]) -> str:
    """Return `row` as HTML. The middle of a long conversation is elided."""
    prompt = row.get("messages", row.get("prompt", []))
    messages = [user(prompt)] if isinstance(prompt, str) else prompt
    turns = [
        *iter_prompt_turns(messages, row.get("tools", "")),
        *iter_reply_turns(row.get("reasoning"), row["text"], row.get("tool_calls")),
    ]
    if (hidden_count := len(turns) - 2 * CONTEXT_MESSAGES - 1) > 1:
        ellipsis = ("", f"... {hidden_count} more messages ...")
        turns[CONTEXT_MESSAGES : -CONTEXT_MESSAGES - 1] = [ellipsis]
    judge = f"judge: {row['judge'] or 'none'}" if "judge" in row else ""
    notes = [*map(row.get, ["model", "arm", "part", "rule"]), judge, row.get("reason")]
    notes.append("cut off" if row.get("cut_off") else "")
    return render_template("conversation.html", turns=turns, outcome=row["outcome"], notes=notes)
