"""Load and validate params.yaml."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from undertow import yaml_loader
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import AnyModel, EndpointModel, LocalModel, Section

MAX_NAME_BYTES = 200
"""A model's name becomes a file name, which with its suffix must fit in 255 bytes."""


def _check_distinct[T](items: list[T]) -> list[T]:
    for item in items:
        if items.count(item) > 1:
            raise ValueError(f"{item} is listed twice")
    return items


def _check_model_name(name: str) -> str:
    if not re.match(r"\w", name):
        raise ValueError("a model's name must start with a letter or a digit")
    if not name.isprintable():
        raise ValueError("a model's name cannot hold a control or invisible character")
    if len(paths.to_file_name(name).encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f"a model's name is too long for a file name, at over {MAX_NAME_BYTES} bytes"
        )
    return name


def _check_keys_are_models[T](by_model: dict[str, T]) -> dict[str, T]:
    try:
        load().select_models(by_model)
    except UndertowError as error:  # pydantic adds the key's path to a ValueError
        raise ValueError(error) from None
    return by_model


def _check_case_collisions[T](models: dict[str, T]) -> dict[str, T]:
    seen: dict[str, str] = {}
    for name in models:
        if (first := seen.setdefault(name.casefold(), name)) != name:
            raise ValueError(
                f"{first} and {name} differ only in letter case, and would share a file on macOS "
                "and Windows. Rename one"
            )
    return models


type Distinct[T] = Annotated[list[T], AfterValidator(_check_distinct)]
"""A list in which a duplicate is an error."""
type ByModel[T] = Annotated[dict[str, T], AfterValidator(_check_keys_are_models)]
"""A mapping whose keys must be names under `models`."""
ModelName = Annotated[str, AfterValidator(_check_model_name)]
Directory = Annotated[str, Field(min_length=1)]


class Design(Section):
    """The base schema of a study's section. A compose notebook subclasses it to add its keys."""

    models: Distinct[str]


class _Arm(Design):
    model_config = ConfigDict(extra="allow")

    models: Distinct[str] = []
    stimuli: Directory | None = None


class Judge(Section):
    """The `judge` section: the models that judge replies, and whether rules decide first."""

    models: Distinct[str] = []
    rules: bool = True


class _Study(Design):
    model_config = ConfigDict(extra="allow")

    arms: dict[str, _Arm] = {}
    judge: Judge | None = None
    stimuli: Directory | None = None


class Query(Section):
    """The `query` section. None of its keys is part of a request's hash."""

    spending_limit: NonNegativeFloat | None = None
    """The maximum total cost of the archive's replies, in the currency of `prices`."""
    attempts: PositiveInt = 10
    """The maximum number of attempts for one request."""
    timeout: PositiveFloat = 600
    """The timeout of one attempt, in seconds."""


class Analysis(Section):
    """The `analysis` section."""

    resamples: PositiveInt = 10_000
    seed: int = Field(default=0, ge=0)
    comparisons: dict[str, Distinct[str]] = {}
    baselines: dict[str, str] = {}


class Params(Section):
    """The content of params.yaml, with each study's section under `studies`."""

    models: Annotated[dict[ModelName, AnyModel], AfterValidator(_check_case_collisions)] = {}
    judge: Judge = Judge()
    query: Query = Query()
    analysis: Analysis = Analysis()
    studies: dict[str, _Study]

    def select_models(
        self, names: Iterable[str], error_prefix: str = ""
    ) -> dict[str, LocalModel | EndpointModel]:
        """Return the models `names`. The error for an unknown one starts with `error_prefix`."""
        for name in (names := list(names)):
            if name not in self.models:
                hint = suggest_name(name, self.models)
                raise UndertowError(f"{error_prefix}{name} is not under `models`.{hint}")
        return {name: self.models[name] for name in names}

    def get_study_models(self, study: str) -> dict[str, LocalModel | EndpointModel]:
        """Return the models that `study` or any of its arms lists, or none if it is skipped."""
        section = self.studies[study]
        arms = section.arms.values() if section.models else ()
        names = section.models + [name for arm in arms for name in arm.models]
        return {name: self.models[name] for name in names}

    def get_stimuli_directories(self, study: str) -> dict[str, str]:
        """Return the `stimuli` directory of each arm of `study` that sets or inherits one."""
        section = self.studies[study]
        arms = {name: arm.stimuli or section.stimuli for name, arm in section.arms.items()}
        return {arm: name for arm, name in {"main": section.stimuli, **arms}.items() if name}

    def get_judge_config(self, study: str = "") -> Judge:
        """Return the `judge` section of `study` if it has one, and otherwise the top-level one."""
        return (self.studies[study].judge if study else None) or self.judge

    def get_judge_models(self, study: str = "") -> dict[str, LocalModel | EndpointModel]:
        """Return the models that judge `study`. With none, the embedded judge is used."""
        return {name: self.models[name] for name in self.get_judge_config(study).models}


def load() -> Params:
    """Load and validate params.yaml. A study's design keys are validated by `arms` instead."""
    # Only the parsing is cached: a model caches the hash of its weights, which may be overwritten.
    raw = _read_params()
    names = paths.list_studies()
    known = [*(key for key in Params.model_fields if key != "studies"), *names]
    for key in raw:
        if key not in known:
            raise UndertowError(f"params.yaml: {key}: unknown key.{suggest_name(key, known)}")
    studies = {name: validate(_Study, raw.pop(name, {"models": []}), name) for name in names}
    params = validate(Params, {**raw, "studies": studies})
    _check_model_names(params)
    analysis = params.analysis.model_copy(update={"baselines": _resolve_baselines(params)})
    return params.model_copy(update={"analysis": analysis})


def arms[S: BaseModel](
    study: str, design: type[S], overrides: Mapping[str, Any] | None = None
) -> dict[str, S]:
    """Return a study's validated design for each arm, starting with `main`.

    Args:
        study: The name of the study's section in params.yaml.
        design: The schema of that section, usually a subclass of `Design`.
        overrides: Keys that replace those of the section. An arm's own keys still take precedence.
    """
    load()
    main = {**_read_params().get(study, {"models": []}), **(overrides or {})}
    arm_overrides, _ = main.pop("arms", {}), main.pop("judge", None)
    if "main" in arm_overrides:
        raise UndertowError(f"params.yaml: {study}.arms.main: `main` names the main design.")
    designs = {"main": validate(design, main, study)}
    for arm, keys in arm_overrides.items():
        designs[str(arm)] = validate(design, main | keys, f"{study}.arms.{arm}")
    return designs if main["models"] else {"main": designs["main"]}


def read_yaml(path: Path) -> dict[str, Any]:
    """Read the YAML mapping at `path` as DVC does: as YAML 1.2, with a duplicate key an error."""
    return yaml_loader.coerce_scalars(yaml_loader.read_raw(path))


def validate[S: BaseModel](
    schema: type[S], raw: object, key_path: str = "", file: str = "params.yaml"
) -> S:
    """Validate settings, and raise an error that names the file, each invalid key and the cause.

    Args:
        schema: The pydantic model to return an instance of.
        raw: The settings, as plain values or as `yaml_loader.read_raw` returns them.
        key_path: The dotted key at which `raw` is in its file.
        file: The file's name, for the error.
    """
    try:
        return schema.model_validate(yaml_loader.coerce_scalars(raw, schema))
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            steps = [str(step) for step in (key_path, *problem["loc"]) if step not in ("", "[key]")]
            path = [step if step.isprintable() else repr(step) for step in steps]
            if path[:1] == ["models"] and len(path) > 3:
                del path[2]  # pydantic puts the backend's tag after the model's name
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                cause = "unknown key." + suggest_name(path[-1], _list_schema_keys(schema))
            lines.append(f"{file}: {'.'.join(path)}: {cause}")
        raise UndertowError("\n".join(lines)) from None


def suggest_name(word: object, known: Any) -> str:
    """Return " Did you mean ...?" with the name in `known` closest to `word`, if any is close."""
    matches = difflib.get_close_matches(str(word), list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def _read_params() -> dict[str, Any]:
    raw = yaml_loader.read_raw(paths.get_project_root() / "params.yaml")
    for key, date in yaml_loader.find_dates(raw):
        raise UndertowError(
            f'params.yaml: {key}: DVC cannot read a bare date. Put it in quotes: "{date}".'
        )
    for section, keys in paths.get_param_overrides().items():
        raw[section] = raw.get(section, {}) | keys
    return raw


def _list_schema_keys(schema: type[BaseModel]) -> list[str]:
    root = yaml_loader.get_json_schema(schema)
    sections = [root, *root.get("$defs", {}).values()]
    return [key for section in sections for key in section.get("properties", {})]


def _check_model_names(params: Params) -> None:
    model_lists = {"judge.models": params.judge.models}
    for name, models in params.analysis.comparisons.items():
        model_lists[f"analysis.comparisons.{name}"] = models
    for study, section in params.studies.items():
        model_lists[f"{study}.models"] = section.models
        model_lists[f"{study}.judge.models"] = params.get_judge_config(study).models
        for name, arm in section.arms.items():
            model_lists[f"{study}.arms.{name}.models"] = arm.models
    for key_path, names in model_lists.items():
        params.select_models(names, f"params.yaml: {key_path}: ")


def _resolve_baselines(params: Params) -> dict[str, str]:
    """Return `analysis.baselines` without the entries of arms that have been removed.

    Among the arms of `induction`, which the key is for, a typo or a missing baseline is an error.
    """
    baselines = params.analysis.baselines
    induction_arms = {*params.studies["induction"].arms} if "induction" in params.studies else set()
    all_arms = {"main", *(arm for section in params.studies.values() for arm in section.arms)}
    for arm, baseline in baselines.items():
        if arm in induction_arms and baseline not in {"main", *induction_arms}:
            hint = suggest_name(baseline, {"main", *induction_arms} - {arm})
            raise UndertowError(f"params.yaml: analysis.baselines: {baseline} is not an arm.{hint}")
        hint = suggest_name(arm, induction_arms - {baseline, *baselines})
        if arm not in all_arms and hint:
            raise UndertowError(f"params.yaml: analysis.baselines: {arm} is not an arm.{hint}")
    return {arm: baseline for arm, baseline in baselines.items() if arm in all_arms}
