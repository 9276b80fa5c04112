"""`undertow plan`: print the calls, tokens and cost of the current design."""

import pandas as pd

from undertow import params
from undertow.archive import Archive
from undertow.core.model_config import EndpointModel
from undertow.inference import batch_api, budget
from undertow.inference.openai import listing
from undertow.planning import design
from undertow.planning.estimate import NUMERIC_COLUMNS, build_plan_table

NOTES = """\
`later` calls quote a reply that is still missing: follow-ups, and the maximum for judges.
Tokens and costs are estimates for `to_ask` and `later`, with no discount for caches or batches.
`worst_cost` assumes that every reply reaches its token limit."""


def report_plan() -> list[str]:
    """Return the plan's table, followed by the spending so far and any configuration problems."""
    archive = Archive()
    design.compose_trials()
    plan = build_plan_table(archive)
    if plan.empty:
        return ["No study lists a model, so there is nothing to ask."]
    report = [_format_table(plan), "", NOTES]
    if unpriced := sorted(set(plan.model[plan.cost.isna()])):
        report.append(f"The totals leave out models with no `prices`: {', '.join(unpriced)}.")
    settings = params.load()
    total_cost, limit = archive.get_total_cost(), settings.query.spending_limit
    report.append(f"The archive's replies have cost {_format_cost(total_cost)}.")
    if pending_count := sum(map(len, batch_api.get_pending_batches(archive).values())):
        report.append(f"{pending_count:,} requests are pending in batches, and will not be sent.")
    if limit is not None:
        prediction = "stop at" if total_cost + plan.cost.sum() > limit else "stay within"
        report.append(f"The run should {prediction} query.spending_limit, {limit:g}.")
    incomplete_names = set(plan.model[plan.to_ask + plan.later > 0])
    endpoints = {
        name: model
        for name, model in settings.models.items()
        if name in incomplete_names and isinstance(model, EndpointModel)
    }
    return [*report, *budget.find_missing_keys(endpoints), *listing.find_unlisted_models(endpoints)]


def _format_table(plan: pd.DataFrame) -> str:
    table = plan.copy()
    table.loc[len(plan)] = ["total", "", "", *plan[NUMERIC_COLUMNS].sum()]
    for column in NUMERIC_COLUMNS:
        formatter = _format_cost if "cost" in column else "{:,.0f}".format
        table[column] = table[column].map(formatter, na_action="ignore").fillna("?")
    return table.to_string(index=False)


def _format_cost(cost: float) -> str:
    return f"{cost:.2g}" if 0 < cost < 0.1 else f"{cost:,.2f}"
