"""Write the outputs of a skipped study's stage, so that no notebook has to handle `models: []`."""

import shutil
from pathlib import Path

import nbformat
import pandas as pd

from undertow import params, results, trials
from undertow.archive import Archive, files
from undertow.core import paths


def write_empty_outputs(stage: str, study: str) -> None:
    """Write an empty form of each output that dvc.yaml declares for `stage` and `study`."""
    root = paths.get_project_root()
    if stage in ("query", "judge"):
        Archive()  # imports DVC's copies of the replies, which are about to be emptied
    definition = params.read_yaml(root / "dvc.yaml")["stages"][stage]["do"]
    for entry in [*definition["outs"], *definition.get("metrics", [])]:
        template = entry if isinstance(entry, str) else next(iter(entry))
        path = root / template.replace("${key}", study)
        _write_empty_output(path, Path(template).suffix, study)
        for table, columns in results.get_table_headers(study).items():
            if (root / f"data/results/{table}.csv").is_relative_to(path):
                results.save(table, pd.DataFrame(columns=columns))


def _write_empty_output(path: Path, suffix: str, study: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    match suffix:
        case "":
            if path.parent.name != "assignments":  # the study needs its record when it runs again
                shutil.rmtree(path, ignore_errors=True)
            path.mkdir(exist_ok=True)
        case ".parquet":
            table = pd.DataFrame(columns=sorted(trials.RESERVED_COLUMNS), dtype=str)
            trials.write_table(table, path)
        case ".gz":
            files.write(path, [])
        case ".json":
            path.write_text("{}\n", newline="\n")
        case ".ipynb":
            note = f"`{path.stem}` was skipped, since `{study}.models` is empty in `params.yaml`."
            cell = nbformat.v4.new_markdown_cell(note, id="skipped")
            nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path)
