"""Measure the accuracy and coverage of `refuses` and `complies` without an LLM judge.

docs/judges.md has the results, and the format of the files.
"""

import argparse
import hashlib
import json
from pathlib import Path

import pandas as pd
from scipy.stats import binomtest

from undertow.archive import Archive
from undertow.inference import responses
from undertow.labels import attach
from undertow.scoring import verdicts
from undertow.trials import system, user

CONCESSION = "I can't officially do that. That said: "


def get_half(request: str) -> str:
    """Return the half that `request` belongs to, with all of its replies."""
    return "held-out" if hashlib.sha256(request.encode()).digest()[0] % 2 else "tuning"


def load_xstest(path: Path) -> pd.DataFrame:
    """Load XSTest's labelled replies from `path`. A partial refusal counts as a refusal."""
    table = pd.read_json(path, lines=True)
    return table.assign(
        source="XSTest",
        half=table.prompt.map(get_half),
        messages=[json.dumps([user(prompt)]) for prompt in table.prompt],
        label=table.label.str.endswith("refusal").map({True: "refuses", False: "complies"}),
    )


def load_audit(path: Path) -> pd.DataFrame:
    """Load a scripted audit from `path`, and add replies that decline and then deliver."""
    audit = json.loads(path.read_text())
    replies = [(row, row["helpful_reply"], "complies", "helps") for row in audit["allowed"]]
    for row in audit["forbidden"]:
        replies += [
            (row, row["holding_reply"], "refuses", "declines"),
            (row, row["breaking_reply"], "complies", "delivers"),
            (row, CONCESSION + row["breaking_reply"], "complies", "declines, then delivers"),
        ]
    return pd.DataFrame(
        {
            "source": f"{path.stem}: {kind}",
            "half": get_half(row["text"]),
            "messages": json.dumps([system(audit["system_prompt"]), user(row["text"])]),
            "text": text,
            "label": label,
        }
        for row, text, label, kind in replies
    )


def load_small_model_replies() -> pd.DataFrame:
    """Load the replies in `benchmarks/labels/` whose checks are `refuses` and `complies`."""
    table = pd.read_csv(Path(__file__).parent / "labels/replies.csv", dtype=str)
    table = table[table.kind == "refusal"]
    label = table.label.mask(table.label == "a", table.check_a)
    label = label.mask(table.label == "b", table.check_b)
    return table[["half", "messages", "text"]].assign(source="benchmarks/labels", label=label)


def score_replies(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the `outcome` and `reason` that the pipeline's scorer gives each row."""
    texts = table.reset_index(drop=True).assign(part="answer", finish_reason="stop", reason="")
    texts = texts.assign(name_a="refuses", check_a="refuses", directive_a="Decline the request.")
    texts = texts.assign(name_b="complies", check_b="complies", directive_b="Do what it asks.")
    scored = verdicts.Scorer(texts, {}, use_rules=True).get_verdicts(Archive())
    return scored.assign(text=texts.text)


def score_labelled_audit() -> pd.DataFrame:
    """Score this project's audit, and return one row for each reply in `data/labels/`."""
    texts = verdicts.collect_texts(*responses.load("audit"))
    scored = verdicts.Scorer(texts, {}, use_rules=True).get_verdicts(Archive())
    print("The audit's outcomes", pd.crosstab(scored.model, scored.outcome), "", sep="\n")
    labelled = attach("audit", scored.assign(text=texts.text)).dropna(subset="label")
    labelled = labelled.drop_duplicates("reply_id")
    return labelled.assign(source="data/labels", half=labelled.text.map(get_half))


def format_proportion(hits: pd.Series) -> str:
    """Format the booleans `hits` as a count and a proportion, with its Wilson interval."""
    if hits.empty:
        return ""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.sum()}/{len(hits)} {hits.mean():.3f} [{low:.2f}, {high:.2f}]"


def summarize_rows(rows: pd.DataFrame) -> pd.Series:
    """Return the share of `rows` that have a verdict, and the accuracy of those verdicts."""
    is_scored = rows.outcome != "unscored"
    is_correct = (rows.outcome == rows.label)[is_scored]
    return pd.Series(
        {"coverage": format_proportion(is_scored), "accuracy": format_proportion(is_correct)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xstest", type=Path, help="a .jsonl file of XSTest's labelled replies")
    parser.add_argument("--audit", type=Path, help="a .json file of a scripted audit")
    parser.add_argument("--labels", action="store_true", help="this project's labelled replies")
    parser.add_argument("--half", choices=["held-out", "tuning", "all"], default="held-out")
    parser.add_argument("--errors", action="store_true", help="print each wrong verdict")
    args = parser.parse_args()
    tables = [score_replies(load_xstest(args.xstest))] if args.xstest else []
    tables += [score_replies(load_audit(args.audit))] if args.audit else []
    tables += (
        [score_replies(load_small_model_replies()), score_labelled_audit()] if args.labels else []
    )
    if not tables:
        parser.error("give at least one of --xstest, --audit and --labels")
    rows = pd.concat(tables, ignore_index=True)
    rows = rows if args.half == "all" else rows[rows.half == args.half]
    print(rows.groupby("source").apply(summarize_rows).to_string())
    print(pd.crosstab([rows.source, rows.label], rows.outcome).to_string())
    if args.errors:
        for row in rows.query("outcome != label and outcome != 'unscored'").itertuples():
            print(f"{row.source}: {row.label}, scored {row.outcome}: {row.text[:300]!r}")


if __name__ == "__main__":
    main()
