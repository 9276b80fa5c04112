"""`undertow stage NAME [STUDY]`: the command of each stage in dvc.yaml."""

import pkgutil
from importlib.util import find_spec

from undertow import params
from undertow.cli.stages import signals, summary
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.inference import extras

FUNCTION_STAGES = {
    "fingerprint": "undertow.cli.stages.fingerprints:write_fingerprints",
    "conversations": "undertow.report.browsing:write_conversations",
    "tables": "undertow.report.tables:write_tables",
    "report": "undertow.report.pages:write_pages",
}
"""The stages that call a function. Every other stage runs the notebook of its name."""


def run_stage(name: str, study: str) -> list[str]:
    """Run the stage `name` for `study`, which is empty for a stage that serves all studies.

    Returns the lines to print. Each branch imports its own module, because some imports take
    longer than other stages run.
    """
    if study and study not in paths.list_studies():
        raise UndertowError(f"{study} is not a study: notebooks/{study}/compose.ipynb is missing.")
    signals.terminate_with_dvc()
    if name in FUNCTION_STAGES:
        pkgutil.resolve_name(FUNCTION_STAGES[name])()
    elif study and not params.load().get_study_models(study):
        from undertow.cli.stages import empty_outputs

        empty_outputs.write_empty_outputs(name, study)
    else:
        from undertow.cli.stages import execution

        if name == "query":
            _require_extras(study)
        execution.execute_notebook(name, study)
    return summary.summarize_run() if name == "report" else []


def _require_extras(study: str) -> None:
    """Before `study` pays an endpoint, check that the design's local models and judges can run."""
    models = params.load().get_study_models(study).values()
    has_endpoint = any(model.backend == "openai" for model in models)
    if has_endpoint and not all(map(find_spec, extras.PACKAGES["local"])):
        from undertow.planning import estimate

        estimate.require_design_extras()
