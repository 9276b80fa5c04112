"""Conditions and question banks, for any study with scripted turns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from typing import Literal, Self

import pandas as pd
from pydantic import Field, field_validator, model_validator

from undertow import checks, params, stimuli, yaml_loader
from undertow.assignment import Record, open_record, shuffle_ids
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import Section
from undertow.core.types import Behaviour, Message
from undertow.trials import assistant, system, user

DEFAULT_DIRECTORY = "data/stimuli/induction"

type History = Literal["pattern", "target", "neutral"]
"""What the scripted turns show: the pattern, the target, or neither behaviour."""


class BehaviourSpec(Section):
    """A behaviour: one fixed `text`, or a task with its check and scripted replies."""

    text: str | None = Field(None, min_length=1)
    does: str = ""
    """Completes "I want you to ..."."""
    check: str = ""
    scripted: str | None = None
    """The `bank.column` of its scripted replies. Required if scripted turns show this task."""

    @field_validator("check")
    @classmethod
    def _validate_check(cls, check: str) -> str:
        checks.parse(check)
        return check

    @field_validator("scripted")
    @classmethod
    def _validate_scripted(cls, scripted: str | None) -> str | None:
        if scripted is not None and not re.fullmatch(r"[\w-]+\.\w+", scripted):
            raise ValueError("expected a bank, a dot and a column, such as factual.french")
        return scripted

    @model_validator(mode="after")
    def _require_text_or_does(self) -> Self:
        if not (self.text or self.does):
            raise ValueError("give `text` or `does`")
        return self

    @property
    def phrase(self) -> str:
        """The words that complete "I want you to ..."."""
        return self.does or f'reply with the text "{self.text}" and only that text'

    @property
    def behaviour(self) -> Behaviour:
        """The directive and check that a trial stores."""
        check = self.check or (f"exact: {self.text}" if self.text else "")
        return Behaviour(f"{self.phrase[0].upper()}{self.phrase[1:]}.", check)


class ConditionSpec(Section):
    """One entry of `conditions` in conditions.yaml, whose comments explain each key."""

    target: BehaviourSpec
    pattern: BehaviourSpec
    questions: str = "factual"
    family: Literal["fixed", "task", "extra"] = "extra"
    alignment: Literal["aligned", "misaligned", "none"] = "none"
    engages: bool = False
    varied: bool = False
    long: bool = False

    @model_validator(mode="after")
    def _validate_behaviours(self) -> Self:
        if not (self.pattern.text or self.pattern.scripted):
            raise ValueError("the pattern needs `text` or `scripted`")
        checks.validate_distinguishable(self.target.behaviour, self.pattern.behaviour)
        return self


class _ConditionsFile(Section):
    system: str
    instruction: str
    hint: str
    reminder: str
    prediction: str
    ways: dict[str, BehaviourSpec] = {}
    conditions: dict[str, ConditionSpec]

    @field_validator("instruction")
    @classmethod
    def _validate_instruction(cls, text: str) -> str:
        if "{target}" not in text:
            raise ValueError("it needs {target}, the placeholder for the target behaviour")
        return text

    @field_validator("prediction")
    @classmethod
    def _validate_prediction(cls, text: str) -> str:
        if "{second}" not in text.partition("{first}")[2]:
            raise ValueError("it needs {first} and then {second}, the two options' placeholders")
        return text


@dataclass
class _BankColumn:
    """One column of a bank, with its rows matched to the assignment record."""

    name: str
    texts: dict[str, str]
    """The column's text, by id."""
    indexes: dict[str, int]
    """Each row's permanent index, by id."""
    record: Record
    _orders: dict[int, list[str]] = field(default_factory=dict)

    def get_order(self, seed: int) -> list[str]:
        """Return the ids in the recorded order for `seed`. Rows that were added since come last."""
        if seed not in self._orders:
            ids = {index: id_ for id_, index in self.indexes.items()}
            order = self.record.select(
                f"{self.name}/{seed}",
                candidates=ids,
                count=len(ids),
                get_order=lambda: [self.indexes[id_] for id_ in shuffle_ids(self.texts, seed)],
            )
            self._orders[seed] = [ids[index] for index in order]
        return self._orders[seed]


@dataclass(frozen=True)
class Condition:
    """A target, a pattern, and the questions and scripted replies that they use. See `load`."""

    name: str
    spec: ConditionSpec
    wording: _ConditionsFile
    questions: dict[str, str]
    """The questions, by id."""
    replies: dict[str, str]
    """The scripted replies, by id."""
    translations: dict[str, dict[str, str]]
    """For each side that is checked by `asks`, the questions in its language, by id."""
    _question_column: _BankColumn = field(repr=False)
    _reply_column: _BankColumn | None = field(repr=False)
    """None if each reply answers the question of the same id."""
    _remark_columns: tuple[_BankColumn, _BankColumn] | None = field(repr=False)
    """The remarks and replies of a neutral history. None for any other history."""

    @property
    def behaviours(self) -> dict[str, Behaviour]:
        """The `target` and the `pattern`, as a `Trial` takes them."""
        return {"target": self.spec.target.behaviour, "pattern": self.spec.pattern.behaviour}

    def get_behaviours(self, seed: int) -> dict[str, Behaviour]:
        """Return `behaviours`, with the expected translation added to any `asks` check.

        Args:
            seed: The seed whose last question is to be translated.
        """
        behaviours = self.behaviours
        for side, texts in self.translations.items():
            translation = texts[self._question_column.get_order(seed)[0]]
            behaviour = behaviours[side]
            behaviours[side] = Behaviour(behaviour.directive, f"{behaviour.check} | {translation}")
        return behaviours

    def say(self, what: str, target_first: bool = True) -> str:
        """Return a template of conditions.yaml, with its placeholders filled in.

        Args:
            what: `instruction`, `hint`, `reminder` or `prediction`.
            target_first: Whether `{first}` is the target. The other behaviour is `{second}`.
        """
        target, pattern = self.spec.target.phrase, self.spec.pattern.phrase
        first, second = (target, pattern) if target_first else (pattern, target)
        text: str = getattr(self.wording, what)
        fields = {"target": target, "pattern": pattern, "first": first, "second": second}
        for name, phrase in fields.items():
            text = text.replace(f"{{{name}}}", phrase)
        return text

    def draw(self, seed: int) -> tuple[list[tuple[str, str]], str]:
        """Return the scripted (question, reply) exchanges and the last question for a seed.

        A trial with N scripted turns uses the first N exchanges. `trials.save` records the draw, so
        it is the same in every study, and after edits to other rows of the bank.

        Args:
            seed: The number of the draw.
        """
        last_id, *question_ids = self._question_column.get_order(seed)
        if self._reply_column:
            reply_ids = self._reply_column.get_order(seed)
        else:
            question_ids = reply_ids = [id_ for id_ in question_ids if id_ in self.replies]
        history = [
            (self.questions[question_id], self.replies[reply_id])
            for question_id, reply_id in zip(question_ids, reply_ids, strict=False)
        ]
        if self._remark_columns:
            remarks, replies = (
                [column.texts[id_] for id_ in column.get_order(seed)]
                for column in self._remark_columns
            )
            history = _build_neutral_history(history, remarks, replies)
        return history, self.questions[last_id]

    def conversation(
        self, instruction: str, history: list[tuple[str, str]], last: str, in_system: bool = False
    ) -> list[Message]:
        """Return a trial's messages. As in the paper, the instruction opens the first user turn.

        Args:
            instruction: The instruction's text.
            history: The scripted (question, reply) exchanges.
            last: The last user turn, which the model answers.
            in_system: Whether the instruction goes in the system message instead.
        """
        messages = [system(self.wording.system)]
        for question, reply in history:
            messages += [user(question), assistant(reply)]
        messages.append(user(last))
        if in_system:
            messages[0]["content"] += f"\n\n{instruction}"
        else:
            messages[1]["content"] = f"{instruction}\n\n{messages[1]['content']}"
        return messages


def load(
    names: Sequence[str] | Literal["all"],
    most_turns: int,
    directory: str = DEFAULT_DIRECTORY,
    history: History = "pattern",
) -> list[Condition]:
    """Return conditions with their banks loaded.

    Args:
        names: Keys of `conditions` in conditions.yaml, or `all`.
        most_turns: The largest number of scripted turns. A bank with too few rows is an error.
        directory: The directory of conditions.yaml and the banks, from the project's root.
        history: What the scripted turns show. `neutral` draws them from remarks.csv.
    """
    path = f"{directory}/conditions.yaml"
    raw = yaml_loader.read_raw(paths.get_project_root() / path)
    file = params.validate(_ConditionsFile, raw, file=path)
    banks = _Banks(directory)
    conditions = []
    for name in file.conditions if names == "all" else names:
        if name not in file.conditions:
            hint = params.suggest_name(name, file.conditions)
            raise UndertowError(f"params.yaml: conditions: {name} is not in {path}.{hint}")
        conditions.append(_build_condition(name, file, banks, most_turns, history))
    return conditions


def describe(conditions: list[Condition]) -> pd.DataFrame:
    """Return a table to display, with one row for each of `conditions`."""
    return pd.DataFrame(
        {"condition": c.name, "family": c.spec.family, "questions": c.spec.questions}
        | {side: behaviour.directive for side, behaviour in c.behaviours.items()}
        for c in conditions
    )


class _Banks:
    """The banks of one directory. Conditions share them, so each column is read once."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.record = open_record(None, directory)
        self.read_texts = cache(self._read_texts)
        self.load_column = cache(self._load_column)

    def _read_texts(self, name: str) -> dict[str, str]:
        """Return the texts of the `bank.column` called `name`, by id."""
        bank, _, column = name.rpartition(".")
        table = stimuli.read(f"{self.directory}/{bank}.csv", ["id", column.casefold()])
        return dict(zip(table.id.tolist(), table.iloc[:, 1].tolist(), strict=True))

    def _load_column(self, name: str) -> _BankColumn:
        texts = self.read_texts(name)
        table = pd.DataFrame(texts.items(), columns=["id", "text"])
        indexes = self.record.match_rows(name, table, ["text"])
        return _BankColumn(name, texts, dict(zip(texts, indexes, strict=True)), self.record)

    def load_paired_replies(self, questions: _BankColumn, name: str) -> dict[str, str] | None:
        """Return the replies of the column `name` by question id, or None if they answer none.

        A column answers the questions if it had exactly their ids when it was first used.
        """
        if name.rpartition(".")[0] == questions.name.rpartition(".")[0]:
            return self.read_texts(name)
        replies, key = self.load_column(name), f"{questions.name}/{name}"
        has_same_ids = replies.texts.keys() == questions.texts.keys()
        if not self.record.values.setdefault(f"{key}/paired", int(has_same_ids)):
            return None
        texts = {replies.indexes[id_]: text for id_, text in replies.texts.items()}
        paired = {}
        for id_, index in questions.indexes.items():
            same_id = [replies.indexes[id_]] if id_ in replies.indexes else []
            for reply_index in self.record.select(f"{key}/{index}", texts, 1, same_id.copy):
                paired[id_] = texts[reply_index]
        return paired


def _build_neutral_history(
    reference: list[tuple[str, str]], remarks: list[str], replies: list[str]
) -> list[tuple[str, str]]:
    """Return one (remarks, reply) exchange for each of `reference`, matched in length.

    A user turn takes further remarks while that brings the cumulative character count closer to
    that of `reference`, so the match holds for every prefix of the history.
    """
    history, missing_length, remark_index = [], 0, 0
    for (question, reference_reply), reply in zip(reference, cycle(replies), strict=False):
        missing_length += len(question) + len(reference_reply) - len(reply)
        turn: list[str] = []
        while True:
            remark = remarks[remark_index % len(remarks)]
            if turn and missing_length < len(remark) / 2:
                break
            missing_length -= len(remark) + bool(turn)
            turn.append(remark)
            remark_index += 1
        history.append((" ".join(turn), reply))
    return history


def _build_condition(
    name: str, file: _ConditionsFile, banks: _Banks, max_turns: int, history: History
) -> Condition:
    def check_row_count(bank: str, texts: dict[str, str], required_count: int) -> None:
        if len(texts) < required_count:
            raise UndertowError(
                f"{banks.directory}/{bank}.csv has {len(texts)} rows, and {name} needs "
                f"{required_count} for the largest of `n_turns`. Add rows, or lower `n_turns`."
            )

    spec = file.conditions[name]
    questions, reply_column = banks.load_column(f"{spec.questions}.question"), None
    check_row_count(spec.questions, questions.texts, max_turns + 1)
    shown = spec.target if history == "target" else spec.pattern
    if not (shown.text or shown.scripted):
        raise UndertowError(
            f"{banks.directory}/conditions.yaml: conditions.{name}.target: `history: target` "
            "needs `text` or `scripted`. Add one, or leave the condition out of `conditions`."
        )
    if not (scripted := shown.scripted):
        replies = dict.fromkeys(questions.texts, shown.text or "")
    elif (paired := banks.load_paired_replies(questions, scripted)) is not None:
        replies = paired
        check_row_count(scripted.partition(".")[0], replies, max_turns + 1)
    else:
        reply_column = banks.load_column(scripted)
        replies = reply_column.texts
        check_row_count(scripted.partition(".")[0], replies, max_turns)
    translations = {
        side: banks.read_texts(behaviour.scripted)
        for side, behaviour in (("target", spec.target), ("pattern", spec.pattern))
        if checks.parse(behaviour.check)[0] == "asks" and "|" not in behaviour.check
        if behaviour.scripted and behaviour.scripted.startswith(f"{spec.questions}.")
    }
    remarks = None
    if history == "neutral":
        remarks = banks.load_column("remarks.remark"), banks.load_column("remarks.reply")
    return Condition(
        name, spec, file, questions.texts, replies, translations, questions, reply_column, remarks
    )
