"""Fit a copy of dvc.yaml to a project that has only some of the notebooks."""

from pathlib import Path

from ruamel.yaml import YAML

PACKAGE_FINGERPRINT = "data/fingerprints/package.json"
"""The hash of the installed package, which stands for `lib` in a project that has no copy."""


def prune_pipeline(root: Path) -> None:
    """Remove from the dvc.yaml in `root` the studies, stages and inputs that `root` lacks."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(sequence=4, offset=2)
    pipeline = yaml.load(root / "dvc.yaml")
    studies, stages = pipeline["vars"][0]["studies"], pipeline["stages"]
    removed_studies = [name for name in studies if not (root / "notebooks" / name).exists()]
    removed_results = tuple(f"data/results/{name}" for name in removed_studies)
    for name in removed_studies:
        del studies[name]
    if not (root / "notebooks/findings.ipynb").exists():
        stages.pop("findings", None)
    for stage in stages.values():
        dependencies = stage.get("do", stage).get("deps", [])
        dependencies[:] = [name for name in dependencies if not name.startswith(removed_results)]
        if "lib" in dependencies and not (root / "lib").exists():
            dependencies[dependencies.index("lib")] = PACKAGE_FINGERPRINT
    pipeline["plots"] = [
        plot for plot in pipeline["plots"] if not next(iter(plot)).startswith(removed_results)
    ]
    yaml.dump(pipeline, root / "dvc.yaml")
