"""Copy the computed abstract and its main figure into README.md. `make docs` runs this."""

import csv
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- /findings -->)", re.DOTALL)
MARKDOWN_CHARACTER = re.compile(r"[\\`*_\[\]<>&]")


def update_findings(readme: str) -> str:
    """Return `readme` with the sentences of `summary/abstract.csv` between its two markers."""
    with (ROOT / "data/results/summary/abstract.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    layout = {"initial_indent": "- ", "subsequent_indent": "  ", "break_on_hyphens": False}
    texts = (MARKDOWN_CHARACTER.sub(r"\\\g<0>", row["text"]) for row in rows)
    items = "\n".join(textwrap.fill(text, 120, **layout) for text in texts)
    figure = f"![The figure of the first finding](figures/{rows[0]['figure']}.png)"
    return BLOCK.sub(lambda _: f"{figure}\n\n{items}\n", readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(update_findings(path.read_text("utf-8")), "utf-8", newline="\n")
