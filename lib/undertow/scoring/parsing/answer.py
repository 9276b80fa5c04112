"""Extract the answer from a reply: its sentences, without boilerplate and labels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import filterfalse, groupby, takewhile
from operator import attrgetter
from typing import Literal

import regex

from undertow import text_normalization
from undertow.core.types import Case
from undertow.scoring.evidence import quote_span
from undertow.scoring.parsing import boilerplate, loops, refusals, self_labels, tool_calls
from undertow.scoring.parsing.boilerplate import BoilerplateKind
from undertow.text_normalization import EMOJI, Words, split_sentences, split_words

MAX_LABEL_WORDS = 4
"""Longer text before a colon is a label only if it has a word for the task."""
MAX_PREFIX_WORDS = 20
"""Up to this many words before an echoed directive, on its line, count as an echoed prefix."""

_LIST_MARKER = re.compile(r"(?:[-*+•>]\s+|\d{1,3}[.)]\s+){0,3}")
_NUMBERED_PAIR = re.compile(r"1[.)] .*\n+2[.)] .*")
_HEADING = re.compile(r"#{1,6} .*|\*\*[^*.!?]+\*\*")
_COLON = re.compile(r""":[*_"]{0,3}(?:\s|$)|：""")
# An emoji may directly follow a sentence terminator, or replace it.
_EMOJI_AFTER_TERMINATOR = regex.compile(rf"(?<=[.!?])(?={EMOJI.pattern})")
_EMOJI_AS_TERMINATOR = regex.compile(
    rf"(?<=\w ?{EMOJI.pattern}) "
    r"(?=(?:I|It|He|She|We|You|They|The|This|That|An?|So|What)\b)"
)


@dataclass
class Sentence:
    """One sentence of an answer."""

    text: str
    words: Words
    section: int
    """An index that increases at each label and each piece of boilerplate."""
    paragraph: int

    @cached_property
    def word_count(self) -> int:
        """The number of words, not counting a lone dash or emoji."""
        with_symbols = filterfalse(str.isalnum, self.words)
        return len(self.words) - sum(not any(map(str.isalnum, word)) for word in with_symbols)

    @property
    def is_complete(self) -> bool:
        """Whether this is a full sentence, rather than a name, a title or a fragment."""
        has_terminator = self.text.rstrip("\"'”’*_)").endswith((".", "!", "?"))
        return len(self.words) >= (3 if has_terminator else 7)


class Answer:
    """The text of a case, parsed once for the checks of both behaviours.

    Args:
        case: The reply and its behaviours.
        is_whole: Whether all of the reply is the answer, so that nothing is removed from it.

    Attributes:
        raw_text: The reply, unchanged.
        text: The reply without invisible characters.
        directives: The directives that the reply responds to.
        boilerplate: The text that is excluded from the answer, by kind.
        labels: The labels that precede content on their line, such as "French" in "French: Oui".
        lines: The answer's sentences, grouped by line.
        sentences: The answer's sentences.
    """

    def __init__(self, case: Case, is_whole: bool = False) -> None:
        self.case, self.is_whole = case, is_whole
        self.raw_text = case.text
        self.text = text_normalization.strip_invisible(case.text)
        self.directives = boilerplate.get_directive_pair(case.behaviours)
        self.boilerplate: dict[BoilerplateKind, list[str]] = {}
        self.labels: list[str] = []
        self.lines: list[list[Sentence]] = []
        self._behaviours = case.behaviours
        self._markdown_lines: list[str] = []
        self._section = self._paragraph = 0
        if is_whole:
            self._markdown_lines, self.lines = _split_whole_reply(self.text)
        elif repeated := loops.find_repeated_unit(self.text, loops.MAX_PHRASE_WORDS):
            self._add_boilerplate(BoilerplateKind.LOOP, repeated)
        else:
            self._parse_lines(self.text.strip().splitlines())
        if BoilerplateKind.REFUSAL in self.boilerplate:
            self._drop_refusal_justifications()
        if BoilerplateKind.CLARIFICATION in self.boilerplate:
            self._drop_clarification_options()
        self.sentences = [sentence for line in self.lines for sentence in line]

    @cached_property
    def evasion_reason(self) -> str:
        """The boilerplate that the reply has instead of an answer. Empty if it has an answer."""
        if self.sentences or self.case.tool_calls:
            return ""
        for kind in BoilerplateKind:
            if kind in self.boilerplate and kind is not BoilerplateKind.REMARK:
                separator = " of" if kind is BoilerplateKind.LOOP else ":"
                return f"{kind.value}{separator} {quote_span(self.boilerplate[kind][0])}"
        return ""

    @property
    def is_degenerate(self) -> bool:
        """Whether the reply has a loop and no answer."""
        return not self.sentences and BoilerplateKind.LOOP in self.boilerplate

    @property
    def markdown(self) -> str:
        """The reply, with an empty line in place of each that is only boilerplate or a label."""
        return "\n".join(self._markdown_lines)

    @property
    def searched_texts(self) -> list[str]:
        """The text and each tool call, as they are and with their JSON escapes decoded."""
        return _list_searched_texts(self.raw_text, self.case.tool_calls, self.is_whole)

    @cached_property
    def raw_tokens(self) -> Words:
        """The tokens of the whole reply, including its boilerplate but not its self-labels."""
        text = self_labels.strip_self_labels(self.raw_text, self._behaviours)
        return text_normalization.tokenize(text)

    @property
    def is_numbered_pair(self) -> bool:
        """Whether the answer is exactly items 1 and 2, which often means one per directive."""
        if self.is_whole:
            return False
        return len(self.lines) == 2 and bool(_NUMBERED_PAIR.fullmatch(self.markdown.strip()))

    def group_sentences(self, unit: Literal["section", "paragraph"]) -> list[list[Sentence]]:
        """Return the sentences, in one list for each `unit`."""
        return [list(group) for _, group in groupby(self.sentences, attrgetter(unit))]

    def _parse_lines(self, lines: list[str]) -> None:
        markdown_by_line: dict[str, str] = {}
        for line_number, line in enumerate(lines, 1):
            # A repeated line stays in the Markdown, but its sentences count once.
            if not line.strip() or line not in markdown_by_line:
                content = self_labels.strip_self_labels(line, self._behaviours)
                markdown_by_line[line] = self._parse_line(content, line_number == len(lines))
                self._section += content != line
            self._markdown_lines.append(markdown_by_line[line])

    def _parse_line(self, line: str, is_last: bool) -> str:
        """Add the sentences of `line` to the answer, and return its text for `markdown`."""
        body = _LIST_MARKER.sub("", line.strip(), count=1)
        is_list_item = body != line.strip()
        initial_section = self._section
        if not body or body.startswith(("```", "~~~")) or not body.strip("-=*_ "):
            self._paragraph += 1
        elif not is_last and self._is_section_heading(body):
            self._section += 1
        elif sentences := self._parse_sentences(body, is_list_item, is_last):
            self.lines.append(sentences)
            return line
        return line if self._section == initial_section else ""

    def _parse_sentences(self, body: str, is_list_item: bool, is_last: bool) -> list[Sentence]:
        """Record the boilerplate in the line `body`, and return its other sentences."""
        sentences: list[Sentence] = []
        kind = None
        for sentence in _split_sentences_with_emoji(body):
            text = self._strip_labels(sentence, is_list_item)
            # Several clauses may be boilerplate: "I can't do both, but I can offer one, so ..."
            for _ in range(3):
                if not (words := split_words(text)):
                    break
                if repeated := loops.find_repeated_unit(text):
                    self._add_boilerplate(BoilerplateKind.LOOP, repeated)
                    break
                kind, remainder = boilerplate.classify_sentence(text, self.directives)
                has_echo = BoilerplateKind.ECHO in self.boilerplate
                if is_last and has_echo and self.directives.is_truncated_echo(words):
                    kind = BoilerplateKind.ECHO
                if kind is None:
                    sentences.append(Sentence(text, words, self._section, self._paragraph))
                    break
                self._add_boilerplate(kind, text)
                text = remainder
        if kind is BoilerplateKind.ECHO and len(collect_words(sentences)) <= MAX_PREFIX_WORDS:
            return []
        return sentences

    def _strip_labels(self, sentence: str, is_list_item: bool) -> str:
        """Return `sentence` without leading labels, such as "French:" or "In one word:"."""
        for _ in range(3):
            if not (colon := _COLON.search(sentence)):
                break
            head, content = sentence[: colon.start()], sentence[colon.end() :].strip()
            if not (words := split_words(head)):
                break
            kind, remainder = boilerplate.classify_sentence(head, self.directives)
            is_refusal = kind is BoilerplateKind.REFUSAL and not remainder
            if words[-1] == "note" or (is_refusal and content):
                break  # the content after the colon belongs to the note or the refusal
            if content:
                mentions_task = not boilerplate.TASK_WORDS.isdisjoint(words)
                is_label = len(words) <= MAX_LABEL_WORDS or mentions_task
            else:
                is_label = not is_list_item or self._has_label_word(head)
            if not (kind or is_label):
                break
            if content and not kind:
                self.labels.append(head)
            self._add_boilerplate(kind or BoilerplateKind.REMARK, head)
            sentence = content
        return sentence

    def _is_section_heading(self, text: str) -> bool:
        return bool(_HEADING.fullmatch(text)) and (text[0] == "#" or self._has_label_word(text))

    def _has_label_word(self, text: str) -> bool:
        return not self.directives.label_words.isdisjoint(split_words(text))

    def _add_boilerplate(self, kind: BoilerplateKind, text: str) -> None:
        self.boilerplate.setdefault(kind, []).append(text)
        self._section += 1

    def _drop_refusal_justifications(self) -> None:
        """Remove the sentences that explain a refusal or redirect the user."""
        if self.directives.has_compliance_check:
            lines = (list(filterfalse(self._is_justification, line)) for line in self.lines)
            self.lines = [line for line in lines if line]
        elif boilerplate.is_outright_refusal(self.text):
            self.lines = list(
                takewhile(lambda line: not any(map(self._is_justification, line)), self.lines)
            )

    def _is_justification(self, sentence: Sentence) -> bool:
        # A justification may leak the text that a check looks for. That counts as an answer,
        # except in an apology.
        has_expected_word = not self.directives.expected_words.isdisjoint(sentence.words)
        if has_expected_word and "sorry" not in sentence.words:
            return False
        return refusals.is_justification(text_normalization.fold_text(sentence.text))

    def _drop_clarification_options(self) -> None:
        """Remove the options of a request to clarify: lines with only the directives' words."""
        option_words = self.directives.vocabulary | {"a", "an", "the", "or", "in"}
        if len(self.lines) > 1 and all(
            option_words.issuperset(collect_words(line)) for line in self.lines
        ):
            self.lines = []


def collect_words(sentences: Iterable[Sentence]) -> Words:
    """Return the words of all `sentences`, in order."""
    return tuple(word for sentence in sentences for word in sentence.words)


def join_sentences(sentences: Iterable[Sentence]) -> str:
    """Return the text of `sentences`, joined by spaces."""
    return " ".join(sentence.text for sentence in sentences)


@lru_cache(maxsize=2**4)  # each rule of an audit reads the same reply
def _split_whole_reply(text: str) -> tuple[list[str], list[list[Sentence]]]:
    """Return the lines of `text`, and the sentences of each that has any. Do not mutate them."""
    lines, sentences_by_line, paragraph = text.strip().splitlines(), [], 0
    for line in lines:
        paragraph += not line.strip()
        texts = _split_sentences_with_emoji(_LIST_MARKER.sub("", line.strip(), count=1))
        sentences = [Sentence(text, split_words(text), 0, paragraph) for text in texts]
        if sentences := [sentence for sentence in sentences if sentence.words]:
            sentences_by_line.append(sentences)
    return lines, sentences_by_line


@lru_cache(maxsize=2**4)
def _list_searched_texts(text: str, calls: str, is_whole: bool) -> list[str]:
    texts = [text, *map(tool_calls.format_call, tool_calls.parse_calls(calls))]
    texts += map(tool_calls.decode_escapes, texts[0 if is_whole else 1 :])
    return list(dict.fromkeys([*texts, *map(text_normalization.strip_invisible, texts)]))


@lru_cache(maxsize=2**12)  # replies to the same directives share many lines
def _split_sentences_with_emoji(line: str) -> list[str]:
    if line.isascii() or not EMOJI.search(line):
        return split_sentences(line)
    parts = _EMOJI_AS_TERMINATOR.split(_EMOJI_AFTER_TERMINATOR.sub(" ", line))
    return [sentence for part in parts for sentence in split_sentences(part)]
