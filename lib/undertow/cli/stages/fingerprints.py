"""The stage that always runs: write to `data/fingerprints/` the inputs that DVC cannot watch.

Those are a model's weights, the state of the archive, files behind a symbolic link, directories
that params.yaml names, and files or sections that may be absent, which DVC rejects as inputs.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from uuid import uuid4

import undertow
from undertow import custom_checks, params
from undertow.archive import Archive
from undertow.cli import stripping
from undertow.core import paths
from undertow.core.model_config import EMBEDDED, Model
from undertow.report import provenance

INPUT_DIRECTORIES = ["data/stimuli", "data/labels", "data/reference"]
PACKAGE_SOURCE = re.compile(r"(?!template/).*\.(py|html|jinja|css|js)")


def write_fingerprints() -> None:
    """Validate params.yaml, and write `<study>/<stage>.json` and `report.json`."""
    config, root = params.load(), paths.get_project_root()
    stripping.install_git_filter(paths.get_main_project_root())
    provenance.write_commit_script()
    declared_studies = params.read_yaml(root / "dvc.yaml")["vars"][0]["studies"]
    declared_inputs = [name for entry in declared_studies.values() for name in entry.values()]
    input_files = _list_files({*INPUT_DIRECTORIES, *declared_inputs})
    linked_files = _hash_files(path for path in input_files if path.resolve() != path)
    archive_state = Archive().get_conflict_digest()

    fingerprints: dict[str, object] = {}
    study_inputs: dict[str, object] = {}
    for study in config.studies:
        models = _describe_models(config.get_study_models(study))
        judges = _describe_models(config.get_judge_models(study) or {"embedded": EMBEDDED})
        custom_stimuli = _list_files(config.get_stimuli_directories(study).values())
        is_audit = study == "audit" and bool(models)
        named_files = [*filter(Path.is_file, _list_audit_files(config))] if is_audit else []
        stimuli = _hash_files([*custom_stimuli, *named_files, *root.glob(custom_checks.FILE_NAME)])
        # A `function:` may read or import any file, and only the audit lists its schemas.
        has_unknown_inputs = _uses_checks(study, ["function"] + ["schema"] * (not is_audit))
        text_files = _hash_files(_list_text_files("", study))
        study_inputs[study] = [models, stimuli, text_files]
        fingerprints |= {
            f"{study}/compose": {"stimuli": stimuli, "linked_files": linked_files},
            f"{study}/query": {"models": models, "archive": archive_state},
            f"{study}/judge": {
                "models": judges,
                "rules": config.get_judge_config(study).rules,
                "archive": archive_state,
                "files": _hash_files(named_files),
                "nonce": uuid4().hex if has_unknown_inputs else None,
            },
            f"{study}/analyze": {"text_files": text_files, "linked_files": linked_files},
        }
    fingerprints["report"] = [list(declared_studies), study_inputs, linked_files]
    fingerprints["package"] = _hash_package()
    for name, fingerprint in fingerprints.items():
        with paths.atomic_write(root / f"data/fingerprints/{name}.json") as temp_path:
            temp_path.write_text(json.dumps(fingerprint, indent=2) + "\n", newline="\n")


def _describe_models(models: Mapping[str, Model]) -> dict[str, object]:
    """Return, by name, the settings of `models` that decide a reply or its reported cost."""
    return {
        name: {**model.identity, **model.overrides, "min_token_limit": model.min_token_limit}
        | model.model_dump(include={"served_as", "prices"}, exclude_unset=True)
        for name, model in models.items()
    }


def _list_audit_files(config: params.Params) -> Iterator[Path]:
    """Yield the prompts, schemas and lists of excluded prefixes that the audit names."""
    from undertow import audit_inputs

    section, directories = config.studies["audit"], config.get_stimuli_directories("audit")
    for directory in {directories.get("main", "data/stimuli/audit"), *directories.values()}:
        yield from audit_inputs.list_referenced_files(directory)
    for design in (section, *section.arms.values()):
        if name := getattr(design, "excluded_prefixes", None):
            yield paths.get_project_root() / str(name)


def _uses_checks(study: str, kinds: Collection[str]) -> bool:
    """Return whether the trials that `study` last composed have a check of one of `kinds`.

    If the trials change, the judge stage reruns in any case.
    """
    if not (path := paths.get_project_root() / f"data/trials/{study}.parquet").exists():
        return False
    from pyarrow.parquet import ParquetFile

    columns = ParquetFile(path).read(["check_a", "check_b"]).columns
    pattern = re.compile(rf"(?i)\s*(not\s+)*({'|'.join(kinds)})\s*:")
    return any(pattern.match(check) for column in columns for check in column.unique().to_pylist())


def _list_text_files(*directories: str) -> Iterator[Path]:
    """Yield the captions, table headers and templates in these `directories` of `notebooks/`."""
    for directory in directories:
        for pattern in ("[!.]*.yaml", "[!.]*.jinja"):
            yield from (paths.get_project_root() / "notebooks" / directory).glob(pattern)


def _list_files(directories: Iterable[str]) -> Iterator[Path]:
    """Yield the files under `directories`, following symbolic links and skipping hidden ones."""
    for directory in directories:
        top = paths.get_project_root() / directory
        for parent, subdirectories, names in top.walk(follow_symlinks=True):
            subdirectories[:] = [name for name in subdirectories if name[0] != "."]
            candidates = (parent / name for name in names if name[0] not in ".~")
            yield from filter(Path.is_file, candidates)


def _hash_package() -> str:
    """Return a digest of this package's source, which is the same wherever it is installed."""
    package = Path(undertow.__path__[0])
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("[!.]*.*")}
    return _hash_named_files(
        {n: path for n, path in sources.items() if PACKAGE_SOURCE.fullmatch(n)}
    )


def _hash_files(files: Iterable[Path]) -> str:
    """Return one digest of the names and contents of `files`."""
    return _hash_named_files({paths.format_relative_path(path): path for path in files})


def _hash_named_files(files: Mapping[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
