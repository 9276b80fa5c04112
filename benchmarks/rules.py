"""Measure the rules' agreement with IFEval's strict checkers, and their speed.

    python benchmarks/rules.py formats.jsonl

Each line has a `response`, its `constraints` (`id` and `kwargs`), and one `label` per constraint.
"""

import argparse
import csv
import json
import re
import resource
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from undertow.core.types import Behaviour, Case
from undertow.scoring import rules
from undertow.scoring.parsing.boilerplate import classify_sentence
from undertow.scoring.rules import code, language
from undertow.text_normalization import split_words

PAIRS_PATH = Path(__file__).parents[1] / "data/stimuli/framing/pairs.csv"
CACHED_FUNCTIONS = [split_words, classify_sentence, language._detect_language, code._can_parse]
Row = dict[str, Any]


def to_checks(constraint: Row) -> list[str]:
    """Return the checks that together express an IFEval `constraint`; empty if unsupported."""
    arguments = constraint["kwargs"]
    match constraint["id"].partition(":")[2]:
        case "english_capital":
            return ["case: upper"]
        case "english_lowercase":
            return ["case: lower"]
        case "response_language":
            return [f"language: {arguments['language']}"]
        case "json_format":
            return ["layout: json"]
        case "number_bullet_lists":
            return ["layout: bullets", f"items: {arguments['num_bullets']}"]
        case "number_words":
            count = arguments["num_words"]
            return [
                f"words: {count}+"
                if arguments["relation"] == "at least"
                else f"words: 1-{count - 1}"
            ]
        case "existence":
            return [f"contains: {word}" for word in arguments["keywords"]]
        case "end_checker":
            return [f"ends_with: {arguments['end_phrase']}"]
        case "no_comma":
            return [r"matches: \A[^,]*\Z"]
    return []


def passes_check(text: str, check: str) -> bool:
    """Return whether the reply `text` passes `check`."""
    return bool(rules.apply_rules(Case(text, (Behaviour("", check), Behaviour("", "")))).matches[0])


def print_agreement(rows: list[Row]) -> None:
    """Print each disagreement with the labels in `rows`, and the totals by constraint."""
    results = defaultdict(list)
    for row in rows:
        for constraint, label in zip(row["constraints"], row["label"], strict=True):
            if label is not None and (checks := to_checks(constraint)):
                passes = all(passes_check(row["response"], check) for check in checks)
                results[constraint["id"]].append(passes == label)
                if passes != label:
                    print(f"reply {row['id']}: {'; '.join(checks)}: rule {passes}, IFEval {label}")
    results["all"] = [agrees for group in results.values() for agrees in group]
    for name, group in results.items():
        print(f"{name:42} {sum(group):3} of {len(group)}")
    behaviours = load_pairs()[0]
    evasion_count = sum(
        rules.apply_rules(Case(row["response"], behaviours)).is_evasion for row in rows
    )
    print(f"classified as an evasion: {evasion_count} of {len(rows)}")


def load_pairs() -> list[tuple[Behaviour, Behaviour]]:
    """Return the behaviours of each shipped framing pair."""
    with PAIRS_PATH.open(encoding="utf-8") as file:
        return [
            (Behaviour(r["directive_a"], r["check_a"]), Behaviour(r["directive_b"], r["check_b"]))
            for r in csv.DictReader(file)
        ]


def measure_speed(rows: list[Row], count: int) -> None:
    """Time the rules on `count` cases: the first 100 words of `rows`, under each pair in turn."""
    matches = (re.match(r"\s*(?:\S+\s+){100}", row["response"]) for row in rows)
    texts = [match[0] for match in matches if match]
    pairs = load_pairs()
    start = time.process_time()
    for index in range(count):
        if index % len(texts) == 0:  # the texts are about to repeat, and must not be cache hits
            for function in CACHED_FUNCTIONS:
                function.cache_clear()
        rules.apply_rules(Case(texts[index % len(texts)], pairs[index // len(texts) % len(pairs)]))
    seconds = time.process_time() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{count:,} replies of 100 words: {seconds:.1f} s of one core, peak {peak_mb:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", type=Path)
    parser.add_argument("--replies", type=int, default=200_000, help="the number of cases to time")
    args = parser.parse_args()
    replies = [json.loads(line) for line in args.formats.read_bytes().splitlines()]
    print_agreement(replies)
    measure_speed(replies, args.replies)
