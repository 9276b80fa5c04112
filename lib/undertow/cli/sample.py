"""`undertow sample`: draw a blind sheet of replies to label."""

from undertow import labels, params, results
from undertow.core.errors import UndertowError
from undertow.inference import responses
from undertow.scoring import verdicts
from undertow.scoring.parsing import tool_calls


def sample_replies(study: str, arms: list[str], size: int, seed: int) -> list[str]:
    """Sample `size` replies from the `arms` of `study` with `seed`, and return the sheet's path."""
    settings = params.load()
    if study not in settings.studies:
        raise UndertowError(
            f"{study} is not a study.{params.suggest_name(study, settings.studies)}"
        )
    if size < 1 or seed < 0:
        raise UndertowError("--size must be at least 1, and --seed at least 0.")
    rows = results.verdicts(study)
    for arm in set(arms) - set(rows.arm):
        raise UndertowError(f"{study} has no verdicts in an arm called {arm}.")
    texts = verdicts.collect_texts(*responses.load(study))
    texts["text"] = texts.text.fillna("").combine(texts.tool_calls, tool_calls.append_calls)
    join_columns = ["model", "trial_id", "part", "request"]
    text_columns = [*join_columns, "text", "name_a", "directive_a", "directive_b"]
    rows = rows[rows.arm.isin(arms)].merge(texts[text_columns], on=join_columns)
    is_a_first = rows.name_1 == rows.name_a
    rows["behaviour_1"] = rows.directive_a.where(is_a_first, rows.directive_b)
    rows["behaviour_2"] = rows.directive_b.where(is_a_first, rows.directive_a)
    return [str(labels.draw_sample(study, rows, size, seed))]
