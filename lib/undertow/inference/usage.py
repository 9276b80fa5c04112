"""Summarize the calls, tokens and cost of a stage."""

from collections.abc import Iterable, Mapping

import pandas as pd

from undertow.core.types import Reply
from undertow.inference.costs import get_reply_cost
from undertow.inference.jobs import Job

TOKEN_COLUMNS = ["prompt_tokens", "cached_tokens", "completion_tokens"]


def summarize_usage(jobs: Iterable[Job], archive: Mapping[str, Reply]) -> pd.DataFrame:
    """Return the calls, tokens and cost of the replies in `archive`, for each name in `jobs`.

    A token count is the sum of those reported. A cost is empty unless all replies have one.
    """
    replies: dict[str, dict[str, tuple[Reply, float | None]]] = {}
    for job in (job for job in jobs if job.requests):
        replies.setdefault(job.name, {}).update(
            (key, (archive[key], get_reply_cost(job.model, request, archive[key])))
            for key, request in job.requests.items()
            if key in archive
        )
    rows = []
    for name, replies_with_costs in sorted(replies.items()):
        counts = [
            [getattr(reply, column) for reply, _ in replies_with_costs.values()]
            for column in TOKEN_COLUMNS
        ]
        reply_costs = [cost for _, cost in replies_with_costs.values()]
        total = None if None in reply_costs else round(sum(filter(None, reply_costs)), 6)
        rows.append([name, len(replies_with_costs), *map(_sum_known_counts, counts), total])
    table = pd.DataFrame(rows, columns=["model", "calls", *TOKEN_COLUMNS, "cost"])
    return table.astype({"calls": int, **dict.fromkeys(TOKEN_COLUMNS, "Int64"), "cost": float})


def _sum_known_counts(values: list[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
