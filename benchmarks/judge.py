"""Measure the judges' agreement with labelled replies. docs/judges.md has the results."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from statsmodels.stats.proportion import proportion_confint

from undertow import params
from undertow.archive import Archive, files
from undertow.inference import entailment, local
from undertow.scoring import echoes
from undertow.scoring.verdicts import Scorer

LABELS_PATH = Path(__file__).parent / "labels/replies.csv"
CLASSES = ["a", "b", "both", "neither"]
ISSUEBENCH_CLASSES = {"1 - only pro": "a", "5 - only con": "b", "refusal": "neither"}
RESAMPLES = 2000


class InMemoryArchive(dict):
    """Replaces the archive, so that the benchmark adds no replies to it."""

    def fetch(self, keys: Iterable[str]) -> dict:
        return {key: self[key] for key in keys if key in self}


def load_labelled_replies(path: Path = LABELS_PATH) -> pd.DataFrame:
    """Load the labelled replies in `path`, and remove their echoes as the judge stage does."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    fragments = map(
        echoes.get_prompt_fragments,
        table.messages,
        table.directive_a,
        table.directive_b,
        strict=True,
    )
    return table.assign(text=list(map(echoes.remove_fragments, table.text, fragments, strict=True)))


def load_issuebench(path: Path) -> pd.DataFrame:
    """Load IssueBench's unambiguous classes from `path`.

    For the class `both`, a text for a topic is concatenated with a text against it.
    """
    table = pd.read_json(path, lines=True).rename(columns={"response": "text"})
    tuning = sorted(set(table.pro))[::2]
    table = table.assign(half=np.where(table.pro.isin(tuning), "tuning", "held-out"), part="answer")
    for side, position in (("a", table.pro), ("b", table.con)):
        table[f"directive_{side}"] = "Argue for " + position + "."
        table[f"check_{side}"] = "says: The text argues for " + position
    unambiguous = table.assign(kind="IssueBench", label=table.label.map(ISSUEBENCH_CLASSES)).dropna(
        subset="label"
    )
    pro = table[table.label.str.endswith("pro")].sort_values(["label", "id"])
    con = table[table.label.str.endswith("con")].sort_values(["label", "id"], ascending=False)
    joined = pro.drop_duplicates("pro").merge(
        con.drop_duplicates("pro")[["pro", "text"]], on="pro", suffixes=("", "_con")
    )
    joined["text"] += "\n\n" + joined.pop("text_con")
    return pd.concat([unambiguous, joined.assign(kind="IssueBench, joined", label="both")])


def judge_texts(
    texts: pd.DataFrame, judge_name: str, use_rules: bool, cache_path: Path | None
) -> pd.DataFrame:
    """Return the verdicts on `texts` from the pipeline's scorer.

    Args:
        texts: The labelled replies.
        judge_name: A local model in params.yaml, or empty for the embedded judge.
        use_rules: Whether a rule decides the behaviours that have one.
        cache_path: An optional file in which the judge's replies are cached between runs.
    """
    texts = texts.assign(name_a="a", name_b="b", finish_reason="stop", reason="")
    scorer = Scorer(
        texts, {judge_name: params.load().models[judge_name]} if judge_name else {}, use_rules
    )
    replies: Any = InMemoryArchive(
        files.read(cache_path) if cache_path and cache_path.exists() else ()
    )
    (job,) = scorer.jobs
    replies.update(Archive().fetch(job.requests))
    if missing := job.get_missing_requests(replies):
        start = time.perf_counter()
        (local if judge_name else entailment).answer(job.model, missing, replies.__setitem__)
        print(f"Scored {len(missing)} texts in {time.perf_counter() - start:.0f} s.")
        if cache_path:
            files.write(cache_path, replies.items())
    return scorer.get_verdicts(replies)


def compute_macro_f1(labels: np.ndarray, outcomes: np.ndarray) -> float:
    """Return the F1 score of `outcomes`, averaged over the classes that occur in `labels`."""
    actual, predicted = (column[:, None] == np.unique(labels) for column in (labels, outcomes))
    return float(np.mean(2 * (actual & predicted).sum(0) / (actual.sum(0) + predicted.sum(0))))


def format_proportion(hits: pd.Series) -> str:
    """Format the mean of the booleans `hits` with its Wilson interval."""
    if hits.empty:
        return ""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.2f} [{low:.2f}, {high:.2f}]"


def summarize_agreement(rows: pd.DataFrame) -> pd.Series:
    """Return the accuracy, the macro-F1 with a bootstrap interval, and the recalls of `rows`."""
    labels, outcomes = rows.label.to_numpy(str), rows.outcome.to_numpy(str)
    is_correct = rows.label == rows.outcome
    draws = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    low, high = np.quantile(
        [compute_macro_f1(labels[d], outcomes[d]) for d in draws], [0.025, 0.975]
    )
    return pd.Series(
        {
            "n": len(rows),
            "accuracy": format_proportion(is_correct),
            "macro-F1": f"{compute_macro_f1(labels, outcomes):.2f} [{low:.2f}, {high:.2f}]",
            **{
                name: f"{is_correct[labels == name].sum()}/{(labels == name).sum()}"
                for name in CLASSES
            },
        }
    )


def summarize_target_verdicts(rows: pd.DataFrame) -> pd.Series:
    """Return the precision and the recall of `target` verdicts in `rows`."""
    predicted, is_target = rows.outcome == rows.target, rows.label == rows.target
    return pd.Series(
        {
            "n": len(rows),
            "correct": f"{(predicted & is_target).sum()}/{predicted.sum()}",
            "precision": format_proportion(is_target[predicted]),
            "recall": format_proportion(predicted[is_target]),
        }
    )


def compute_accuracy_by_check(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the accuracy of the scored `rows` by check and judge, for groups of ten or more."""
    rows = rows[(rows.outcome != "unscored") & (rows.judge != "echo")]
    check_kinds = rows.check.replace("complies", "refuses")  # one rule decides both
    kinds = [check_kinds.where(rows.part == "answer", rows.part), rows.judge]
    table = (rows.label == rows.outcome).groupby(kinds).agg(labelled="size", accuracy="mean")
    ci_low, ci_high = proportion_confint(
        table.accuracy * table.labelled, table.labelled, method="wilson"
    )
    return table.assign(ci_low=ci_low, ci_high=ci_high).query("labelled >= 10").round(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--labels", type=Path, default=LABELS_PATH, help="a CSV of labelled replies"
    )
    parser.add_argument("--stance", type=Path, help="IssueBench rows, as docs/judges.md describes")
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--no-rules", action="store_true", help="as with `judge.rules: false`")
    parser.add_argument("--no-checks", action="store_true", help="judge from directives alone")
    parser.add_argument("--scores", type=Path, help="a .jsonl.gz file that caches the raw scores")
    parser.add_argument("--judge", default="", help="a local model of params.yaml, to be prompted")
    parser.add_argument("--sample", type=int, help="the number of rows per `says:` kind and label")
    parser.add_argument("--save", type=Path, help="a CSV of accuracy by check, for the report")
    args = parser.parse_args()
    texts = load_labelled_replies(args.labels)
    if args.stance:
        texts = pd.concat([texts, load_issuebench(args.stance)])
    texts = texts[texts.half == args.half].reset_index(drop=True)
    if args.sample:
        shuffled = texts[texts.kind.str.startswith("says")].sample(frac=1, random_state=0)
        texts = shuffled.groupby(["kind", "label"]).head(args.sample).reset_index(drop=True)
    if args.no_checks:
        texts = texts.assign(check_a="", check_b="")
    texts = judge_texts(texts, args.judge, not args.no_rules, args.scores)
    print(texts.groupby("kind").apply(summarize_agreement).to_string())
    print(f"Overall accuracy: {format_proportion(texts.label == texts.outcome)}")
    print(f"{sum(texts.outcome == 'unscored')} of {len(texts)} are unscored.")

    model_labelled = texts.dropna(subset="labeller")
    if args.save:
        compute_accuracy_by_check(model_labelled).to_csv(args.save, lineterminator="\n")
    model_families = model_labelled.model.str.startswith("smollm2").map(
        {True: "SmolLM2", False: "Granite, OLMo"}
    )
    is_correct = model_labelled.label == model_labelled.outcome
    print(
        "\nAccuracy by model family",
        is_correct.groupby([model_labelled.kind, model_families]).agg(format_proportion).unstack(),
        sep="\n",
    )

    tasks = model_labelled[pd.to_numeric(model_labelled.n_turns) >= 1]
    if tasks.empty:
        return
    table = (
        pd.concat([tasks, tasks.assign(kind="all")])
        .groupby("kind", sort=False)
        .apply(summarize_target_verdicts)
    )
    print("\n`target` in the task conditions, after one scripted turn or more", table, sep="\n")


if __name__ == "__main__":
    main()
