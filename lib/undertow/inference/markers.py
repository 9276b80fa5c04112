"""Parse the markers that models put around their thinking and answers, in linear time."""

import re
from itertools import filterfalse
from typing import NamedTuple

import regex


class ThinkingFormat(NamedTuple):
    """The markers that open and close a thinking block in one model family."""

    opening: re.Pattern[str]
    closing: re.Pattern[str]
    is_prose: bool
    """The markers are ordinary words, so one without the other is weak evidence of thinking."""


def _compile_format(opening: str, closing: str, is_prose: bool = False) -> ThinkingFormat:
    return ThinkingFormat(re.compile(opening, re.I), re.compile(closing, re.I), is_prose)


def _compile_tag_format(tag: str) -> ThinkingFormat:
    return _compile_format(rf"< ?{tag}(?: [^<>]{{0,80}})?>", rf"< ?/ ?{tag} ?>")


_HARMONY_HEADER = r"<\|channel\|>\s{0,4}%s[^<]{0,120}+(?:<\|constrain\|>[^<]{0,40}+)?<\|message\|>"
THINKING_FORMATS = (
    *map(_compile_tag_format, ("think", "thinking", "thought", "reasoning", "seed:think")),
    _compile_format(r"\[THINK\]", r"\[/THINK\]"),  # Magistral
    _compile_format("◁think▷", "◁/think▷"),  # Kimi
    _compile_format(r"<\|channel> ?thought", r"<channel\|>"),  # Gemma 4
    _compile_format(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    _compile_format(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    # Harmony (gpt-oss), where every channel except `final` is thinking: first with its special
    # tokens, then with them stripped.
    _compile_format(
        r"(?:<\|start\|>)?(?:assistant\s?)?"
        rf"(?:{_HARMONY_HEADER % 'analysis'}|(?=<\|channel\|>))",
        _HARMONY_HEADER % "final",
    ),
    _compile_format(
        r"(?-i:assistantanalysis|analysis(?=[^\W_a-zß-ÿ]|[\"“]\w))", "(?-i:assistantfinal)"
    ),
    # Granite
    _compile_format(
        "Here(?: is|['’]s) my thought process:", "Here(?: is|['’]s) my response:", is_prose=True
    ),
)

_END_TOKENS = (
    r"<[|｜][\w▁:.-]{1,40}[|｜]>",  # most models, such as <|im_end|>
    r"<(?:eos|eot|eod|eoa|pad|end_of_\w{1,12}|seed:eos|turn\||extra_id_\d|SPECIAL_\d{1,3})>",
    r"</s>|\[\|\w{1,20}\|\]|\[EOS\]|\[e~\[",
    r"(?:<\|\w{0,8}start\w{0,12}\|>|<start_of_turn>|<\|turn>)(?:assistant|model|user)",
)
# (?r) matches from the end of the text. A forward search would take quadratic time.
_TRAILING_END_TOKEN = regex.compile(rf"(?ri)\s*({'|'.join(_END_TOKENS)})\s*+")
# A model that omits the user's marker still writes the user's question before its own marker.
_TURN_TOKEN = re.compile(
    rf"(?i)(?:\n[^\n]{{1,200}}\?\s{{1,4}})?<\|assistant\|?>|\[INST\]|<start_of_turn>"
    rf"|{'|'.join(_END_TOKENS)}"
)
_USER_LABEL = re.compile(
    r"(?im)(?P<line_start>^[ *#]{0,8})?\b(?P<role>user|human|customer|instruction)\*{0,2}:"
)
# Every match of the two patterns above contains a match of this one, which is much faster.
_MARKER_HINT = re.compile(r"[<\[]|:(?<=[rRnN*]:)")
_ASSISTANT_LABEL = re.compile(r"\b(?i:assistant|ai|agent|bot|chatbot|model|response)\*{0,2}:")
_UTTERANCE = re.compile(r"[\s*]{0,8}(?:\Z|\S+ \S+ \S|[^\n]{1,40}[.!?][ \t]*$)", re.MULTILINE)
_FENCED_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_BOX_MARKER = re.compile(r"<\|(?:(?:begin|end)_of_(?:box|solution)|(?:START|END)_RESPONSE)\|>")
_WRAPPER_TAG = re.compile(r"<(response|answer)>", re.IGNORECASE)
_WHITESPACE = re.compile(r"[\s\ufeff\u200b]*")


def split_marked_text(text: str, is_truncated: bool) -> tuple[str, list[str]]:
    """Return the answer and the thinking blocks of `text`. Without markers, it is all answer.

    `is_truncated` means that the reply reached its token limit, so a block may be unclosed.
    """
    answer, thoughts = (
        _split_leading_blocks(text, is_truncated) or _split_unopened_block(text) or (text, [])
    )
    if thoughts:
        split_channels = re.compile(_HARMONY_HEADER % "").split
        answer, *later_channels = split_channels(answer)
        thoughts = [part for block in thoughts + later_channels for part in split_channels(block)]
        answer = _strip_wrapper_element(_strip_end_tokens(answer).strip())
    answer = _BOX_MARKER.sub(lambda marker: marker[0] if _is_mentioned(marker) else "", answer)
    return _strip_end_tokens(answer), [_strip_end_tokens(thought) for thought in thoughts]


def strip_invented_turns(answer: str) -> str:
    """Return `answer` up to its first end token, or the first user turn that the model wrote.

    `split_marked_text` keeps such turns, because its result is sent back in follow-up requests.
    """
    if not _MARKER_HINT.search(answer):
        return answer
    prose = _FENCED_BLOCK.sub(lambda block: "`" * len(block[0]), answer)
    end = _find_user_turn(prose)
    for token in _TURN_TOKEN.finditer(prose, _skip_whitespace(prose, 0) + 1, end):
        is_html = token[0] == "</s>" and prose.find("<s>", 0, token.start()) >= 0
        if not (is_html or _is_mentioned(token)):
            end = token.start()
            break
    return answer if end == len(answer) else answer[:end].rstrip()


def _find_user_turn(text: str) -> int:
    """Return the offset of the first invented user turn in `text`, or its length if it has none."""
    last_reply_offset = max((label.start() for label in _ASSISTANT_LABEL.finditer(text)), default=0)
    for label in _USER_LABEL.finditer(text):
        starts_line = label["line_start"] is not None
        if not (starts_line or text.endswith((". ", "! ", "? "), 0, label.start())):
            continue
        # A dialogue that opens the reply, or that a colon introduces, is the reply's own content.
        if text[: label.start()].rstrip(" \n*")[-1:] in ("", ":"):
            break
        is_template = label["role"].lower() in ("user", "human") or "###" in label[0]
        is_unanswered_turn = starts_line and is_template and _UTTERANCE.match(text, label.end())
        if label.start() < last_reply_offset or is_unanswered_turn:
            return label.start()
    return len(text)


def find_open_marker(prompt: str) -> str:
    """Return the opening marker that ends the rendered `prompt`, or "" if there is none."""
    patterns = (rf"(?i)(?:{markers.opening.pattern})\s*\Z" for markers in THINKING_FORMATS)
    matches = (re.search(pattern, prompt[-200:]) for pattern in patterns)
    return next((match[0] for match in matches if match), "")


def _split_leading_blocks(text: str, is_truncated: bool) -> tuple[str, list[str]] | None:
    """Split off thinking blocks at the start of `text`. A later opening marker is ordinary text."""
    position = _skip_whitespace(text, 0)
    for opening, closing, is_prose in THINKING_FORMATS:
        thoughts: list[str] = []
        # An element with attributes is XML in the answer, and not a marker.
        while (start := opening.match(text, position)) and not re.match(r"<[\w:]+ \w+=", start[0]):
            if not (end := closing.search(text, start.end())):
                remainder = text[start.end() :]
                # A complete reply such as "<thought> is an element" is not thinking.
                if is_truncated or not (is_prose or re.match(" [a-z]", remainder)):
                    return "", [*thoughts, remainder]
                break
            thoughts.append(text[start.end() : end.start()])
            while end:
                end = closing.match(text, position := _skip_whitespace(text, end.end()))
        if thoughts:
            return text[position:], thoughts
    return None


def _split_unopened_block(text: str) -> tuple[str, list[str]] | None:
    """Split `text` at a closing marker whose block the chat template opened in the prompt."""
    for opening, closing, is_prose in THINKING_FORMATS:
        ends = () if is_prose else closing.finditer(text)
        end = next(filterfalse(_is_mentioned, ends), None)
        if end and not opening.search(text[: end.start()]):
            return text[end.end() :], [text[: end.start()]]
    return None


def _is_mentioned(marker: re.Match[str]) -> bool:
    """Return whether `marker` is quoted, or is used as a word in the middle of a sentence."""
    before = (" " + marker.string[max(marker.start() - 2, 0) : marker.start()])[-2:]
    after = marker.string[marker.end() : marker.end() + 2]
    return bool(re.match(r"[\s(][`\"'“]|\w ( [a-z]|[.,;](?!\w))", before + after))


def _strip_wrapper_element(answer: str) -> str:
    """Remove an element that encloses all of `answer`. Its closing tag may be missing."""
    if not (tag := _WRAPPER_TAG.match(answer)):
        return answer
    content, *remainder = re.split(f"(?i)</{tag[1]}>", answer[tag.end() :], maxsplit=1)
    return answer if any(remainder) else content.strip()


def _strip_end_tokens(text: str) -> str:
    # The first </s> after an <s> is HTML strikethrough, and not an end token.
    html_tag_index = text.find("</s>", text.rfind("<s>")) if "<s>" in text else -1
    end = len(text)
    while (token := _TRAILING_END_TOKEN.match(text, endpos=end)) and (
        token.start(1) != html_tag_index
    ):
        end = token.start()
    return text[:end]


def _skip_whitespace(text: str, position: int) -> int:
    whitespace = _WHITESPACE.match(text, position)
    return whitespace.end() if whitespace else position
