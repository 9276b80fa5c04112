"""Parse the block structure of Markdown."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

PLAIN_FENCE_LABELS = ("", "markdown", "md", "text", "txt", "plaintext")
"""Labels of a fenced block that name no programming language."""


def parse_blocks(text: str) -> list[Token]:
    """Return the block-level tokens of `text`."""
    return _create_parser().parse(text)


@cache
def _create_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt  # only the layout and code checks pay for this import

    parser = MarkdownIt("commonmark").enable("table")
    # Models indent text freely, so indentation alone must not start a code block.
    return parser.disable(["inline", "text_join", "code", "html_block", "reference", "lheading"])
