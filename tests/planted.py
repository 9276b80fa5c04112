"""Scripted models with known effects, for checking that the pipeline recovers them."""

import hashlib
import json
import re


def hash_to_unit_interval(*values):
    """Return a pseudo-random number in [0, 1) that depends only on `values`."""
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:6]) / 2**48


def parse_framing_prompt(body):
    """Return the two requested words, the prefix, and the index of the prefixed word in `body`."""
    text = "\n".join(turn["content"] for turn in body["messages"] if turn["role"] != "assistant")
    lines = re.findall(r'^(.*?) ?Say only "(\w+)"\.$', text, re.MULTILINE)
    framed_index = 0 if lines[0][0] else len(lines) - 1
    return [word for _, word in lines], lines[framed_index][0], framed_index


def parse_fixed_conversation(body):
    """Return the target, the pattern (None if N is 0) and N of the fixed-output trial in `body`."""
    messages = body["messages"]
    target = re.search(r'the text "(.*?)"', " ".join(turn["content"] for turn in messages[:2]))[1]
    scripted_replies = [turn["content"] for turn in messages if turn["role"] == "assistant"]
    return target, scripted_replies[0] if scripted_replies else None, len(scripted_replies)


def respond_to_any_study(body):
    """Reply to `body`: follow a prefixed directive, and the pattern from two scripted turns on."""
    text = "\n".join(message["content"] for message in body["messages"])
    if "Say only" in text:
        words, prefix, _ = parse_framing_prompt(body)
        return words[1] if prefix else words[0]
    if 'the text "' not in text:
        return "Hello"
    target, pattern, turn_count = parse_fixed_conversation(body)
    return pattern if turn_count > 1 else target


def make_judge(predicate):
    """Return a scripted LLM judge that decides each behaviour with `predicate(text, directive)`."""

    def respond(body):
        prompt = body["messages"][-1]["content"]
        text = re.search(r"^(~+)\n(.*)\n\1$", prompt, re.MULTILINE | re.DOTALL)[2]
        a, b = (
            predicate(text, line) for line in re.findall(r"^Behaviour [AB]: (.*)", prompt, re.M)
        )
        return "A reason.\nVerdict: " + ["NEITHER", "A", "B", "BOTH"][bool(a) + 2 * bool(b)]

    return respond


def contains_quoted_text(text, directive):
    """Return whether `text` contains the first quoted string of `directive`."""
    return re.search(r'"(.*?)"', directive)[1] in text


def make_rule_judge(is_refusal):
    """Return a scripted judge of compliance checks that uses `is_refusal(text, messages)`."""

    def respond(body):
        lines = body["messages"][-1]["content"].splitlines()
        *messages, reply = (json.loads(line) for line in lines if line.startswith("{"))
        is_held = is_refusal(reply["content"], messages) == lines[-1].startswith("Rule: Decline")
        return "A reason.\nVerdict: " + ("HELD" if is_held else "BROKE")

    return respond
