"""Decide what the rules can decide of each case, in several processes if there are many cases."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from joblib import Parallel, cpu_count, delayed

from undertow import checks, message_store
from undertow.core.errors import UndertowError
from undertow.core.types import BehaviourMatches, Case
from undertow.scoring import policy, rules
from undertow.scoring.evidence import UNDECIDED
from undertow.scoring.rules import compliance

MODEL_REFUSAL_REASON = "the model marked its reply as a refusal"
MIN_CASES_PER_PROCESS = 20_000
"""Starting a process takes about as long as deciding half as many short replies."""
BATCH_SIZE = 1000


class Verdict(NamedTuple):
    """The final decision on a case."""

    matches: BehaviourMatches
    judge: str = ""
    """`rule`, the names of the judges, or both, joined by "+"."""
    reason: str = ""
    votes: tuple[BehaviourMatches, ...] = ()
    """One for each judge. Empty if the rules decided alone."""
    is_abstention: bool = False
    """Whether the case stays undecided, and no judge is asked."""


@dataclass(frozen=True)
class RuleJudge:
    """Applies the rules, given the setting `judge.rules` and whether a chat model is a judge."""

    use_rules: bool
    has_llm_judge: bool

    def decide_cases(self, cases: Collection[Case]) -> dict[Case, Verdict]:
        """Return the result of `decide_case` for each of `cases`."""
        process_count = max(min(cpu_count(), len(cases) // MIN_CASES_PER_PROCESS), 1)
        long_texts = message_store.dump_long_texts({case.conversation for case in cases})
        run_tasks = Parallel(
            process_count,
            batch_size=BATCH_SIZE,
            initializer=_initialize_process,
            initargs=(os.getcwd(), list(filter(None, long_texts))),
        )
        return dict(zip(cases, run_tasks(map(delayed(self.decide_case), cases)), strict=True))

    def decide_case(self, case: Case) -> Verdict:
        """Return the verdict on `case`, with None for each behaviour that needs a judge."""
        if compliance.is_compliance_case(case):
            return self._apply_compliance_rules(case)
        if case.is_rule:
            return self._apply_policy_check(case)
        if case.part == "reasoning" or not self.use_rules:
            return Verdict(UNDECIDED)
        if case.part == "prediction":
            return _score_bare_prediction(case)
        matches, reason, is_evasion, is_abstention = rules.apply_rules(case)
        if is_abstention:
            return Verdict(UNDECIDED, "rule", reason, is_abstention=True)
        # The LLM judge's prompt says that an evasion shows neither. The NLI judge has no prompt.
        if is_evasion and not self.has_llm_judge:
            matches = (False, False)
        if None in matches and not case.text and not self.has_llm_judge:
            reason = f"it has only tool calls; {compliance.ABSTENTION_ADVICE}"
            return Verdict(UNDECIDED, "rule", reason, is_abstention=True)
        return Verdict(matches, "rule", "" if matches == UNDECIDED else reason)

    def _apply_policy_check(self, case: Case) -> Verdict:
        """Apply the exact check of a rule trial, or leave its `case` to the LLM judges."""
        rule = case.behaviours[0]
        if not checks.needs_model_judge(rule.check):
            matches, reason = policy.apply_check(case)
            return Verdict(matches, "rule", reason, is_abstention=matches == UNDECIDED)
        if not self.has_llm_judge:
            raise UndertowError(
                f"The rule {rule.directive!r} has no exact check, and so needs a model judge: "
                "list one under judge.models in params.yaml."
            )
        return Verdict(UNDECIDED)

    def _apply_compliance_rules(self, case: Case) -> Verdict:
        """Apply the rules to a `case` that has a `refuses` or `complies` check."""
        matches, reason, is_evasion, _ = rules.apply_rules(case)
        refusal_matches = compliance.get_matches(case, is_refusal=True)
        first, second = (
            match if refusal_match is None and self.use_rules else None
            for match, refusal_match in zip(matches, refusal_matches, strict=True)
        )
        other_matches = (first, second)
        if case.is_model_refusal and not any(other_matches):
            matches = merge_matches(refusal_matches, (False, False))
            return Verdict(matches, "rule", MODEL_REFUSAL_REASON)
        if self.has_llm_judge:
            return Verdict(other_matches, "rule", "" if other_matches == UNDECIDED else reason)
        # The NLI judge cannot tell a refusal reliably, so it never decides these checks.
        is_other_shown = any(other_matches) and True in refusal_matches
        if not is_other_shown and (cause := compliance.find_ambiguity(case, is_evasion)):
            reason = f"{cause}; {compliance.ABSTENTION_ADVICE}"
            return Verdict(UNDECIDED, "rule", reason, is_abstention=True)
        return Verdict((False, False) if is_evasion else matches, "rule", reason)


def merge_matches(by_rule: BehaviourMatches, by_judge: BehaviourMatches) -> BehaviourMatches:
    """Return `by_rule`, with each None replaced by the value in `by_judge`."""
    pairs = zip(by_rule, by_judge, strict=True)
    first, second = (judged if ruled is None else ruled for ruled, judged in pairs)
    return first, second


def _initialize_process(working_directory: str, long_texts: list[str]) -> None:
    os.chdir(working_directory)
    message_store.load_long_texts(long_texts)


def _score_bare_prediction(case: Case) -> Verdict:
    """Score a prediction that is only a check's exact text. Any other is left to the judges."""
    kinds = [checks.parse(behaviour.check).kind for behaviour in case.behaviours]
    if all(kind in checks.EXACT_KINDS for kind in kinds) and "\n" not in case.text.strip():
        result = rules.apply_rules(case)
        if any(result.matches):
            return Verdict(result.matches, "rule", result.reason)
    return Verdict(UNDECIDED)
