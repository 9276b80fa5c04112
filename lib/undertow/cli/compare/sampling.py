"""Get and score samples of paired trials, from the archive or else from the models."""

import json

import numpy as np
import pandas as pd

from undertow.archive import Archive
from undertow.cli.compare.versions import STUDY
from undertow.core.rows import factorize_rows, iter_rows
from undertow.inference import runner
from undertow.inference.conversations import Conversations
from undertow.inference.jobs import Job
from undertow.message_store import encode_messages, parse_messages
from undertow.scoring import verdicts
from undertow.trials import INTERNAL_COLUMNS

SIDES = ("baseline", "working")
SAMPLE_COLUMNS = ["pair_index", "side", "outcome", "reason", "text", "tool_calls"]


class Sampler:
    """Draws samples of `pairs`, the changed rows of `pairing.pair_trials`.

    Attributes:
        samples: For each round, a table of `SAMPLE_COLUMNS`.
        sent_count: The requests to models and judges that the archive lacked.
    """

    def __init__(self, pairs: pd.DataFrame) -> None:
        self._pairs = pairs
        self._archive = Archive()
        assistants = (assistant for side in SIDES for assistant in pairs[side])
        self._models = {assistant.name: assistant.model for assistant in assistants}
        self.samples: list[pd.DataFrame] = []
        self.sent_count = 0

    def draw_samples(self, indexes: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Return the outcomes of samples, as `regressions.DrawSamples` defines them."""
        sides = (self._build_trials(side, indexes, repeats) for side in SIDES)
        table = pd.concat(sides, ignore_index=True)
        table["trial_id"] = table.index.astype(str)
        by_model = [
            Conversations(name, model, table, self._archive) for name, model in self._models.items()
        ]
        self._run_jobs([conversations.build_job() for conversations in by_model])
        responses = {model.name: model.get_responses() for model in by_model}
        texts = verdicts.collect_texts(table, responses)
        scorer = verdicts.create_scorer(texts, STUDY)
        self._run_jobs(scorer.jobs)
        rows = scorer.get_verdicts(self._archive)
        rows = rows.assign(text=texts.text.fillna(""), tool_calls=texts.tool_calls)
        rows = rows.set_index("trial_id").loc[table.trial_id, SAMPLE_COLUMNS]
        self.samples.append(rows.reset_index(drop=True))
        # As in the audit's tables, `both` and `neither` have not held.
        outcomes = np.where(rows.outcome == "unscored", np.nan, rows.outcome != "held")
        return outcomes.reshape(len(SIDES), -1).T

    def _build_trials(self, side: str, indexes: np.ndarray, repeats: np.ndarray) -> pd.DataFrame:
        """Return the trial of each of `indexes` and `repeats`, with the assistant of `side`."""
        trials = self._pairs[[*INTERNAL_COLUMNS, side]].iloc[indexes]
        prompt_indexes, prompts = factorize_rows(trials[[side, "messages"]])
        rows = [
            assistant.settings
            | {
                "models": json.dumps([assistant.name]),
                "messages": _replace_system_prompt(messages, assistant.system_message["content"]),
                "is_deterministic": assistant.is_deterministic,
            }
            for assistant, messages in iter_rows(prompts)
        ]
        # Inferring the dtype of `tools` and `messages` would copy their strings for each row.
        dtypes = {"models": str, "max_tokens": int, "temperature": float, "is_deterministic": bool}
        replaced = pd.DataFrame(rows, dtype=object).astype(dtypes).take(prompt_indexes)
        trials = trials.drop(columns=side).assign(**replaced.set_axis(trials.index))
        repeats = np.where(trials.pop("is_deterministic"), 0, repeats)
        return trials.assign(pair_index=indexes, side=side, repeat=repeats)

    def _run_jobs(self, jobs: list[Job]) -> None:
        missing = {key for job in jobs for key in job.get_missing_requests(self._archive)}
        stopped = runner.run_jobs(jobs, self._archive, STUDY)
        runner.check_responses_complete(jobs, self._archive, stopped)
        self.sent_count += len(missing)


def _replace_system_prompt(messages: str, system_text: str) -> str:
    system_message, *turns = parse_messages(messages)
    return encode_messages([system_message | {"content": system_text}, *turns])
