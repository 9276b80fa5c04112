"""The `code` check: detect programming languages by parsing the reply."""

import ast
import importlib
import re
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice

from tree_sitter import Language, Parser

from undertow import checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result
from undertow.scoring.parsing.answer import Answer
from undertow.scoring.parsing.markdown import PLAIN_FENCE_LABELS, parse_blocks

LANGUAGES = checks.ARGUMENT_CHOICES["code"]
LABEL_ALIASES = {
    "py": "python",
    "python3": "python",
    "js": "javascript",
    "jsx": "javascript",
    "node": "javascript",
    "golang": "go",
    "rs": "rust",
}
MAX_SNIPPETS = 20
"""Later snippets are not parsed, which keeps run time linear."""
MAX_SNIPPET_LENGTH = 2000
"""Characters parsed per snippet. Error recovery is slow on longer input."""

# Unlabelled text must match this, since "Paris (France)" and "Answer: yes" are valid Python.
_CODE_SYNTAX = re.compile(
    r"\w[(\[]|[=}{]|\]\.?[(\[\w]|^(?:import|from|class|for|del) ", re.MULTILINE
)
_PROSE = re.compile(
    r"^\*{0,2}[A-Z][\w ]{1,40}:\*{0,2} "  # a label before code on its line
    r"|^[*#]{0,4} ?[A-Z][\w'+]{0,20}(?:[,!]?(?: [\w'`,-]{1,30}){3}.*|[\w ,'!]{0,40}[:.!*]{1,3})$",
    re.MULTILINE,
)
_DEFINITION = r"(?:def|function|func|fn|const|public|static|pub) "
_BLOCK_SEPARATOR = re.compile(rf"\n\n(?=[^\s}}])|\n(?={_DEFINITION})")
_MID_LINE_FENCE = re.compile(r"(?<=[:.] )(?=```\w{0,12}\n)")
_CONSOLE_PROMPT = re.compile(r"^>>> ", re.MULTILINE)
_CODE_SPAN = re.compile(r"`{1,3}(?:(?:python|javascript) )?([^`]+)`{1,3}\.?")
# Much JavaScript parses as Python, and the reverse. These patterns disambiguate them.
_PYTHON_TOKEN = re.compile(
    r"(?<![\w.])(?:(?:print|len|range|str|int|float|list|dict|set|tuple|sum|sorted|reversed|min|max"
    r"|abs|round|zip|enumerate|input|open|isinstance)\(|(?:True|False|None|__\w{1,20}__|self)\b"
    r"|(?:os|sys|math|logging|re|json|random|np|pd)\.)"
    r"|\.(?:append|extend|upper|lower|strip|items)\(|\w // "
)
_NON_PYTHON_TOKEN = re.compile(
    r"(?<![\w.])(?:(?:console|document|window|Math|JSON|Object|Array|Date|Promise|System|fmt|this)\."
    r"|(?:parseInt|parseFloat|isNaN|Number|String|Array|Boolean|alert|require|fetch|setTimeout)\("
    r"|(?:true|false|null|undefined|typeof)\b|(?:let|const|var) )|=>|==="
    r"|\.(?:length|innerHTML|textContent)\b|\.(?:push|shift|unshift|slice|splice|trim|includes"
    r"|concat|substring|forEach|indexOf|charAt|repeat|padStart|then|to[A-Z]\w{1,12})\(|\)\.join\("
)
_NON_PYTHON_STYLE = re.compile(
    r";[ \t]{0,8}$|\b[a-z]{1,12}[A-Z][a-z]|\.(?:map|filter|reduce|every|some)\(|\w\.join\(''"
    r"|\.(?:sort|reverse)\(\)\.|\.exports\b|{\s{0,8}[a-z]{2,20}: (?![^{}]{0,80} for )",
    re.MULTILINE,
)
_STRING_LITERAL = re.compile(r""""[^"\n]{0,200}"|'[^'\n]{0,200}'""")
_BRACKET_OR_STRING = re.compile(_STRING_LITERAL.pattern + r"|[()\[\]{}]")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


def check_code(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` has a snippet in the language of `check`.

    A snippet that parses in several languages is preferably given one of `check` and `other`.
    """
    requested = frozenset(argument for kind, argument in (check, other) if kind == "code")
    snippets = _find_snippet_by_language(answer.text, requested)
    failure_reason = f"only {' and '.join(snippets)}" if snippets else "no code"
    return make_check_result(snippets.get(check.argument), failure_reason)


@lru_cache(maxsize=1)  # called once for each behaviour of a case
def _find_snippet_by_language(text: str, requested: frozenset[str]) -> dict[str, str]:
    """Map each language in `text` to its first snippet."""
    snippets: dict[str, str] = {}
    for source, label in islice(_iter_snippets(text), MAX_SNIPPETS):
        # `add(1, 2)` parses in most languages, so the most likely ones are tried first.
        python_score = _compute_python_score(source, label)
        sort_keys = {
            language: (
                -python_score if language == "python" else 0,
                language != label,
                language not in snippets,
                language not in requested,
            )
            for language in LANGUAGES
        }
        if language := _detect_language(
            source, label, sorted(LANGUAGES, key=sort_keys.__getitem__)
        ):
            snippets.setdefault(language, source)
    return snippets


def _compute_python_score(source: str, label: str = "") -> int:
    """Return the number of Python tokens in `source` minus the number of non-Python tokens.

    A tie is -1 if the style is unlike Python, unless the fence has a `label`.
    """
    source = _STRING_LITERAL.sub("''", source[:MAX_SNIPPET_LENGTH])
    score = len(_PYTHON_TOKEN.findall(source)) - len(_NON_PYTHON_TOKEN.findall(source))
    if score == 0 and not label and _NON_PYTHON_STYLE.search(source):
        return -1
    return score


def _iter_snippets(text: str) -> Iterator[tuple[str, str]]:
    """Yield (source, label) for each fenced block or, if there is none, each non-prose block."""
    has_fence = "```" in text or "~~~" in text
    tokens = parse_blocks(_MID_LINE_FENCE.sub("\n", text)) if has_fence else []
    fences = [
        ("".join(token.info.lower().split()[:1]), token.content)
        for token in tokens
        if token.type == "fence"
    ]
    # A lone fence with no label may close code whose opening fence is missing.
    if text.count("```") == 1 and fences and not fences[0][0]:
        fences.append(("", text.partition("```")[0]))
    for label, source in fences or [("", text)]:
        source = _CONSOLE_PROMPT.sub("", source)
        if label not in PLAIN_FENCE_LABELS:
            yield source, LABEL_ALIASES.get(label, label)
        elif _CODE_SYNTAX.search(source):
            blocks = _BLOCK_SEPARATOR.split(_PROSE.sub("\n\n", source))
            # Ambiguous blocks go last, so that they take the language of the others.
            for block in sorted(filter(_CODE_SYNTAX.search, blocks), key=_is_ambiguous):
                span = _CODE_SPAN.fullmatch(block.strip())
                yield span[1] if span else block, ""


def _is_ambiguous(block: str) -> bool:
    return not (re.match(_DEFINITION, block) or _compute_python_score(block))


def _detect_language(source: str, label: str, candidates: list[str]) -> str | None:
    """Return the first language of `candidates` in which `source` parses."""
    source = source[:MAX_SNIPPET_LENGTH].strip()
    if (label and label not in LANGUAGES) or re.fullmatch(r"[\w.!]*", source):
        return None
    # A snippet may be truncated or have an error part-way, so its first lines are tried too.
    lines = source.split("\n")
    for line_count in dict.fromkeys((len(lines), len(lines) - 1, len(lines) // 2)):
        head = "\n".join(lines[:line_count])
        if line_count == len(lines) or _CODE_SYNTAX.search(head):
            for language in candidates:
                if any(_can_parse(text, language) for text in _iter_completions(head, language)):
                    return language
    return None


def _iter_completions(source: str, language: str) -> Iterator[str]:
    """Yield `source`, then with its brackets closed, then with a body for its last header."""
    yield source
    closing_stack: list[str] = []
    for token in _BRACKET_OR_STRING.findall(source):
        if token in _CLOSING_BRACKETS:
            closing_stack.append(_CLOSING_BRACKETS[token])
        elif closing_stack and closing_stack[-1] == token:
            closing_stack.pop()
    if closing_stack:
        separator = "\n" if closing_stack[-1] == "}" else ""
        source += separator + "".join(reversed(closing_stack))
        yield source
    if language == "python" and source.endswith(":"):
        yield source + " pass"
    elif language != "python" and re.match(_DEFINITION, source):
        yield source + " {}"


@lru_cache(maxsize=2**12)  # replies to the same directives share many snippets
def _can_parse(source: str, language: str) -> bool:
    """Return whether `source` is valid in `language`, and has more than comments."""
    if language != "python":
        root = _load_parser(language).parse(source.encode(errors="replace") + b"\n").root_node
        has_statement = any("comment" not in node.type for node in root.named_children)
        return has_statement and not root.has_error
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(ast.parse(source).body)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False


@cache
def _load_parser(language: str) -> Parser:
    return Parser(Language(importlib.import_module(f"tree_sitter_{language}").language()))
