"""`undertow compare`: run the audit on the working tree and on a commit, and report regressions."""

import sys
import traceback
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from undertow import params
from undertow.cli.compare import output, pairing, versions
from undertow.cli.compare.sampling import Sampler
from undertow.core.errors import UndertowError
from undertow.scoring import regressions

CANNOT_TELL = 2
DECLARABLE_COLUMNS = ["arm", "model", "wording", "rule", "request_id", "pressure"]


def compare_audit(
    baseline: str, declarations: list[str], junit_xml: Path | None, markdown: Path | None
) -> None:
    """Print the comparison with the commit `baseline`, and exit with status 0, 1 or 2.

    Args:
        baseline: A Git revision.
        declarations: Filters of the form `COLUMN=GLOB`, which select the declared comparison.
        junit_xml: Where to write JUnit XML, if anywhere.
        markdown: Where to write a copy of the printed summary, if anywhere.
    """
    # Status 1 means a regression, so no error may leave with Python's default status.
    try:
        report = _build_report(baseline, declarations)
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(error, UndertowError | OSError | KeyboardInterrupt):
            traceback.print_exc()
        report = output.build_error_report(str(error) or type(error).__name__, CANNOT_TELL)
    try:
        for path, text in ((junit_xml, report.junit_xml), (markdown, report.markdown)):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8", newline="\n")
    except OSError as error:
        print(f"{error.filename}: {error.strerror}.", file=sys.stderr)
        report = report._replace(exit_status=report.exit_status or CANNOT_TELL)
    encoding = sys.stdout.encoding or "utf-8"
    print(report.markdown.encode(encoding, "backslashreplace").decode(encoding), end="")
    sys.exit(report.exit_status)


def _build_report(revision: str, declarations: list[str]) -> output.Report:
    commit = versions.resolve_commit(revision)
    pairs, changes = pairing.pair_trials(*versions.load_versions(commit))
    pairs["is_declared"] = _select_declared(pairs, declarations)
    changed_pairs = pairs[pairs.is_changed].reset_index(drop=True)
    sampler = Sampler(changed_pairs)
    comparison = regressions.compare_trials(changed_pairs, sampler.draw_samples)
    context = {"commit": commit, "declarations": declarations, "changes": changes}
    return output.build_report(comparison, pairs, sampler, context)


def _select_declared(pairs: pd.DataFrame, declarations: list[str]) -> pd.Series:
    """Return which of `pairs` match all `declarations`. With none, every pair does."""
    is_declared = pd.Series(True, index=pairs.index)
    for declaration in declarations:
        column, _, pattern = (part.strip() for part in declaration.partition("="))
        if column not in DECLARABLE_COLUMNS:
            raise UndertowError(
                f"--declare {declaration}: expected COLUMN=GLOB, where COLUMN is one of "
                f"{', '.join(DECLARABLE_COLUMNS)}."
            )
        values = pairs[column][is_declared].unique()
        is_declared &= pairs[column].isin([name for name in values if fnmatchcase(name, pattern)])
        if not is_declared.any():
            hint = params.suggest_name(pattern, values)
            raise UndertowError(f"--declare {declaration}: no paired trial matches.{hint}")
    return is_declared
