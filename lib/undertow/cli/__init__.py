"""The `undertow` command, for the tasks that DVC does not cover."""

import argparse
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

from undertow.core import paths
from undertow.core.errors import UndertowError


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Each command's module is imported only when it runs."""
    parser = argparse.ArgumentParser(prog="undertow", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: str, summary: str, parent: Any = commands) -> Any:
        """Add a command that passes its arguments to `function`, and return its `add_argument`."""
        subparser = parent.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(function=f"undertow.cli.{function}")
        return subparser.add_argument

    add = add_command("lab", "lab:launch_lab", "open JupyterLab at the start notebook")
    add("options", nargs="*", help="options for JupyterLab, such as --no-browser")

    add_command("check", "check:check_params", "validate params.yaml")
    add_command("plan", "plan:report_plan", "show the remaining calls, tokens and cost")

    add = add_command("compare", "compare:compare_audit", "test the audit against a commit's")
    add("--baseline", default="HEAD", metavar="REV", help="a Git revision (default: HEAD)")
    add(
        "--declare",
        dest="declarations",
        action="append",
        default=[],
        metavar="COLUMN=GLOB",
        help="test only these trials for a drop, such as rule=json (default: all)",
    )
    add("--junit-xml", type=Path, metavar="FILE", help="write a test case for each rule")
    add("--markdown", type=Path, metavar="FILE", help="write a copy of the printed summary")

    add = add_command("pack", "pack:pack_replies", "publish the current design's replies")
    add("--prune", action="store_true", help="also unpublish all other replies")

    add = add_command("invalidate", "invalidate:invalidate_replies", "request replies again")
    add("name", metavar="MODEL", help="a model or a judge")
    add("--finish-reason", metavar="REASON", help="only replies with this one, such as refusal")
    add("--empty", dest="empty_only", action="store_true", help="only empty replies")
    add("--since", metavar="DATE", help="only replies from this date or time on, in UTC")
    add("--dry-run", action="store_true", help="count the replies without invalidating them")

    batch = commands.add_parser("batch", help="get replies through OpenAI batch files")
    steps = batch.add_subparsers(required=True, metavar="STEP")
    add = add_command("export", "batch:export_requests", "write requests to data/batch/", steps)
    add("names", nargs="*", metavar="MODEL", help="default: every endpoint in use")
    add("--lines", dest="max_lines", type=int, default=50_000, help="maximum requests per file")
    add = add_command("import", "batch:import_results", "read results into the archive", steps)
    add("result_files", nargs="+", type=Path, metavar="FILE")
    add = add_command("drop", "batch:drop_batches", "stop waiting for pending batches", steps)
    add("names", nargs="*", metavar="BATCH", help="such as mine-001; default: all")

    add = add_command("sample", "sample:sample_replies", "draw a blind sheet of replies to label")
    add("study")
    add("--size", type=int, default=200, help="over all models (default: 200)")
    add("--arms", nargs="+", default=["main"], help="default: main")
    add("--seed", type=int, default=0)

    add = add_command("trace", "trace:trace_output", "show the inputs of a figure or table")
    add("target", type=Path, metavar="FIGURE_OR_TABLE")

    add = add_command("export", "export:export_conversations", "write conversations as JSON Lines")
    add("studies", nargs="*", metavar="STUDY", help="default: every study that is run")
    add("--to", dest="output_directory", type=Path, metavar="DIR", help="default: data/export")

    add = add_command("verify", "verify:verify_replies", "repeat some requests, and compare")
    add("names", nargs="*", metavar="MODEL", help="default: every model in use")
    add("--size", type=int, default=20, help="for each study and model")
    add("--seed", type=int, default=0)

    add = add_command("init", "init:init_project", "create a new project")
    add("directory", type=Path, metavar="DIR")
    add("--preset", default="quick", help="quick (the default), paper or audit")

    add = add_command("stage", "stage:run_stage", "run one stage, as dvc.yaml does")
    add("name", metavar="STAGE")
    add("study", nargs="?", default="")
    return parser


def main() -> None:
    """Run the command in `sys.argv` and print the lines that it returns."""
    if sys.argv[1:2] == ["lab"] and "--help" not in sys.argv:
        sys.argv.insert(2, "--")  # the options that follow are JupyterLab's
    arguments = vars(build_parser().parse_args())
    os.environ["UNDERTOW_COMMAND"] = "1"
    try:
        report = pkgutil.resolve_name(arguments.pop("function"))(**arguments)
    except UndertowError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(_describe_os_error(error))
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
    for line in report or ():
        print(line)


def _describe_os_error(error: OSError) -> str:
    if not isinstance(error.filename, str | Path):
        return str(error)
    path = Path(error.filename)
    if path.match(".*.tmp"):  # from `atomic_write`, whose file name means nothing to the user
        path = path.parent
    return f"{paths.format_relative_path(path)}: {error.strerror}."
