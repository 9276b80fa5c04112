"""Normalize text, and split it into words and sentences.

Every pattern does bounded work per character, so run time is linear in the length of the text.
"""

import re
import unicodedata
from functools import cache, lru_cache

import regex

Words = tuple[str, ...]

_ABBREVIATIONS = ("mr", "mrs", "ms", "dr", "st", "vs", r"e\.g", r"i\.e", r"[ap]\.m", r"u\.s")
_SENTENCE_END = re.compile(
    r"([.!?…।؟](?<!\b[A-Z]\.)"
    + "".join(rf"(?<!\b(?i:{pattern})\.)" for pattern in _ABBREVIATIONS)
    + r"""(?:["'”’)*_]| ?»){0,4}(?=\s)|[。！？]["”」]?)"""
)
_EDGE_PUNCTUATION = "\"'“”„‘’«»‹›「」『』【】〈〉《》*_`()[]{}.,;:!?¡¿。、—–|"
# Markup that wraps or separates words: LaTeX, tags, strikethrough, ellipses and dashes.
_WRAPPER = re.compile(
    r"\\(?:(?:boxed|fbox|displaystyle|text\w{0,4}|math\w{2,4})\b|[()\[\],])|\$\$|~~|\.\.\.+"
    r"|</?(?:answer|response|b|strong|i|em|u|code|p)>"
    r"|[—―]|–(?!\d)|--(?:(?<=\S--)-?|(?= ))"
)
_INLINE_MATH = re.compile(r"\$\$?([^$\s](?:[^$]{0,80}[^$\s])?)\$\$?(?!\d)")
_BARE_DECIMAL = re.compile(r"\.(?<!\S\.)(?=\d)")
# Most text matches this pattern, and has no wrapper, emoji or bare decimal to process.
_PLAIN_TEXT = re.compile(r"""(?:[\w ,'"*:;!?()]++|-(?!-)|\.(?![.\d]))*+""")
_NUMBER_SEPARATOR = regex.compile(
    r",(?<=(?<![\d.,])\d{1,3}(?:,\d{3}){0,6},)(?=\d{3}(?:,\d{3}){0,6}(?!,?\d))| (?<=\d )(?=%)"
)
_ASCII_PUNCTUATION = str.maketrans("’‘ʼ−‐‒", "'''---")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
EMOJI = regex.compile(
    r"(?V1)[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}--[©®™↔-↪♀♂]]+"
)


@lru_cache(maxsize=2**14)  # replies to the same directives share many sentences
def split_words(text: str) -> Words:
    """Return the case-folded words of `text`, without wrappers or surrounding punctuation."""
    text = fold_phrase(text)
    if not _PLAIN_TEXT.fullmatch(text):
        text = EMOJI.sub(r" \g<0> ", _BARE_DECIMAL.sub("0.", strip_wrappers(text)))
    return tuple(word for token in text.split() if (word := token.strip(_EDGE_PUNCTUATION)))


def strip_wrappers(text: str) -> str:
    """Replace LaTeX, answer tags and the dashes between words in `text` with spaces."""
    return _WRAPPER.sub(" ", _INLINE_MATH.sub(r" \1 ", text) if "$" in text else text)


def strip_invisible(text: str) -> str:
    """Remove zero-width spaces, joiners, soft hyphens and other ignorable code points."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def tokenize(text: str) -> Words:
    """Return the words of `text` that a check compares, with "/" as a word of its own.

    If `text` is only punctuation, it is split at whitespace and otherwise unchanged.
    """
    return split_words(text.replace("/", " / ")) or tuple(text.split())


@cache
def compile_phrase(phrase: str) -> re.Pattern[str]:
    """Compile a pattern that finds `phrase` in text from `fold_phrase`, at word boundaries.

    Scripts that put no space between words (Thai, Lao, Japanese, Chinese) need no boundary.
    """
    letter = r"[^\W_\u0e00-\u0eff\u3040-\u9fff]"
    phrase = " ".join(fold_phrase(phrase).split()) or phrase
    lookbehind = rf"(?<!{letter})" if re.match(letter, phrase[0]) else ""
    lookahead = rf"(?!{letter})" if re.match(letter, phrase[-1]) else ""
    # A number must not match inside another: 12 is not found in 35.12, 12,000, 12:30 or -12.
    lookbehind += r"(?<!\d[.,:/])(?<!(?<!\S)-)" if phrase[0].isdigit() else ""
    lookahead += r"(?![.,:/]\d)" if phrase[-1].isdigit() else ""
    # Any whitespace and Markdown emphasis may separate the words.
    pattern = r"[\s*_`]{1,20}".join(map(re.escape, phrase.split(" ")))
    if number := re.fullmatch(r"[$€£¥-]?\d+(\.\d+)?", phrase):
        # Trailing zeros and a unit keep the value: 25 is found in 25.00 and in 25kg.
        pattern += ("0*" if number[1] else r"(?:\.0+)?") + "[a-z]{0,4}"
    return re.compile(lookbehind + pattern + lookahead)


def fold_text(text: str) -> str:
    """Return `text` case-folded and NFKC-normalized, without invisible characters.

    Typographic apostrophes and hyphens become their ASCII forms.
    """
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", strip_invisible(text.replace("™", "")))
    return text.casefold().translate(_ASCII_PUNCTUATION)


def fold_phrase(text: str) -> str:
    """Return `fold_text(text)`, with "1,200" written as "1200" and "60 %" as "60%"."""
    return _NUMBER_SEPARATOR.sub("", fold_text(text))


def split_sentences(line: str) -> list[str]:
    """Split `line` into sentences. The last one may lack a terminator."""
    parts = _SENTENCE_END.split(line)
    bodies, terminators = parts[::2], [*parts[1::2], ""]
    sentences = ((body + end).strip() for body, end in zip(bodies, terminators, strict=True))
    return [sentence for sentence in sentences if sentence]


def escape_controls(text: str) -> str:
    """Escape what a terminal would act on, or XML cannot hold. Line feeds are kept."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
