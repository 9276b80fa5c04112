"""The `layout` and `items` checks: Markdown lists and tables, JSON and XML."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, islice
from xml.etree.ElementTree import ParseError, XMLPullParser

from pydantic_core import from_json

from undertow import checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, format_count, make_check_result
from undertow.scoring.parsing.answer import Answer
from undertow.scoring.parsing.markdown import PLAIN_FENCE_LABELS, parse_blocks

MAX_PARSE_ATTEMPTS = 20
"""Offsets at which parsing XML is tried. The limit keeps run time linear."""

_LIST_OR_TABLE_MARKER = re.compile(r"^[ \t>]{0,16}(?:[-*+]|\d{1,3}[.)])[ \t]|\|", re.MULTILINE)
_UNICODE_BULLET = re.compile(r"^([ \t]{0,16})[•◦▪●‣–] ?", re.MULTILINE)
_INLINE_NUMBERED_LIST = re.compile(r"[ (]1[.)] [^\n]{1,120}? \(?2[.)] ")
_FENCE_LINE = re.compile(r"^[ \t]{0,16}(?:```|~~~)[`~\w]*[ \t]*$", re.MULTILINE)
_OPENING_BRACKET = re.compile(r"[\[{]")
_BRACKET_OR_STRING = re.compile(r"""[\[\]{}]|"(?:[^"\\\n]|\\.)*+"?""")
_JSON_PREFIX = re.compile(r"(?i)(?:^|[\n:`>]|`json)[ \t*]*\Z")
_JSON_SUFFIX = re.compile(r"[ \t\r*.]{0,16}(?:[\n`<(]|\Z)")
_XML_START = re.compile(r"(?:^|[:`>])[ \t*]{0,16}(?=<[A-Za-z])", re.MULTILINE)


def check_layout(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` uses the layout that `check` names. `other` is unused."""
    if check.argument == "json":
        return make_check_result(_find_json(answer.text), "no complete, valid JSON")
    if check.argument == "xml":
        return make_check_result(_find_xml(answer.text), "no complete, valid XML")
    if check.argument == "numbered" and (match := _INLINE_NUMBERED_LIST.search(answer.markdown)):
        return make_check_result(match[0])
    lines = (line for layout, line in _find_blocks(answer.markdown) if layout == check.argument)
    return make_check_result(next(lines, None))


def check_items(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if the list items in `answer` total a count that `check` allows. `other` is unused."""
    minimum, maximum = checks.parse_range(check.argument)
    item_count = sum(layout != "table" for layout, _ in _find_blocks(answer.markdown))
    return CheckResult(minimum <= item_count <= maximum, format_count(item_count, "items"))


@lru_cache(maxsize=1)  # called once for each behaviour of a case
def _find_blocks(text: str, is_fenced: bool = False) -> list[tuple[str, str]]:
    """Return (layout, first line) for each table and each top-level list item in `text`."""
    blocks: list[tuple[str, str]] = []
    text = _UNICODE_BULLET.sub(r"\1- ", text)
    if not _LIST_OR_TABLE_MARKER.search(text):
        return blocks
    item_stack: list[str] = []
    is_item_pending = False  # a top-level item is open, and none of its text has been seen
    lines = re.split(r"\r\n?|\n", text)
    for token in parse_blocks(text):
        line = lines[token.map[0]] if token.map else ""
        if token.type == "list_item_open":
            item_stack.append("numbered" if token.markup in ".)" else "bullets")
            if len(item_stack) == 1:
                is_item_pending = True
        elif token.type == "list_item_close":
            item_stack.pop()
        elif token.type == "inline" and item_stack and is_item_pending:
            # "- 1. Apple" has both layouts.
            blocks += [(layout, line) for layout in dict.fromkeys(item_stack)]
            is_item_pending = False
        elif token.type == "table_open":
            blocks.append(("table", line))
        elif token.type == "fence" and token.info.strip().lower() in PLAIN_FENCE_LABELS:
            blocks += [] if is_fenced else _find_blocks(token.content, is_fenced=True)
    return blocks


def _find_json(text: str) -> str | None:
    """Return the first outermost JSON object or array in `text` that parses."""
    for block in _FENCE_LINE.split(text):
        for start, end in _iter_bracketed_spans(block):
            with suppress(ValueError):
                value = from_json(block[start:end].encode(errors="replace"), allow_inf_nan=False)
                # Inside a sentence, "[1]" is a citation and "= {...}" is code.
                before = block[max(start - 20, 0) : start]
                is_alone = _JSON_PREFIX.search(before) and _JSON_SUFFIX.match(block, end)
                if is_alone or (value and isinstance(value, dict) and "=" not in before):
                    return block[start:end]
    return None


def _iter_bracketed_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each outermost pair of brackets that closes."""
    end = 0
    while opening := _OPENING_BRACKET.search(text, end):
        depth = 0
        for token in _BRACKET_OR_STRING.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                end = token.end()
                yield opening.start(), end
                break
        else:
            return


def _find_xml(text: str) -> str | None:
    """Return `text` from the first outermost XML element that parses up to its closing tag."""
    for start in islice(_XML_START.finditer(text), MAX_PARSE_ATTEMPTS):
        candidate = text[start.end() :]
        parser: XMLPullParser = XMLPullParser(["start", "end"])
        with suppress(ParseError):
            parser.feed(candidate.replace("&", "").encode(errors="replace"))
            depths = accumulate(1 if event[0] == "start" else -1 for event in parser.read_events())
            # With no error and no closing tag, the text is cut off inside this element.
            return candidate if 0 in depths else None
    return None
