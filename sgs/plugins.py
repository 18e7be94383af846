"""The registries of built-in classes, and the loading and validation of users' classes."""

import importlib
import inspect
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from os.path import isfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from sgs.base import hub
from sgs.base.errors import InputError, collect_errors, raise_problems, suggest_name
from sgs.base.files import hash_file
from sgs.config import Component

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

DETECTORS = {
    "hammer": "sgs.detectors.hammer.detector:HammerDetector",
    "cscl": "sgs.detectors.cscl:CsclDetector",
    "table": "sgs.detectors.table:TableDetector",
}
FUSION_RULES = {
    "gated": "sgs.fusion.rules:GatedRule",
    "sum": "sgs.fusion.rules:SumRule",
    "max": "sgs.fusion.rules:MaxRule",
    "product": "sgs.fusion.rules:ProductRule",
    "logistic": "sgs.fusion.rules:LogisticRule",
}
BACKBONES = {
    "clip": "sgs.scoring.backbones.clip:ClipBackbone",
    "siglip": "sgs.scoring.backbones.siglip:SiglipBackbone",
    "siglip2": "sgs.scoring.backbones.siglip:SiglipBackbone",
}
SEGMENTERS = {
    "head": "sgs.scoring.head.segmenter:HeadSegmenter",
    "sam": "sgs.regions.sam:SamPeople",
    "yolo": "sgs.regions.yolo:YoloPeople",
    "centre": "sgs.regions.centre:CentreSquare",
    "precomputed": "sgs.regions.precomputed:Precomputed",
}
SCORERS = {
    "crop_caption": "sgs.scoring.crop_caption:CropCaption",
    "contrastive_gap": "sgs.scoring.contrastive_gap:ContrastiveGap",
    "feature_distance": "sgs.scoring.feature_distance:FeatureDistance",
    "yes_no": "sgs.scoring.yes_no:YesNo",
}

_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Plugin:
    """A class and all its options, defaults included. `key` is its dotted path in the config."""

    key: str
    type: str
    cls: Any
    options: Mapping[str, Any]

    @classmethod
    def resolve(cls, key: str, component: Component, table: Mapping[str, str]) -> Self:
        found = find_class(key, component.type, table)
        return cls(key, component.type, found, _validate_options(key, found, component.options))

    @property
    def built_in(self) -> bool:
        return ":" not in self.type

    @property
    def models(self) -> list[str]:
        """The values of the options that the class lists in `pretrained`."""
        names = getattr(self.cls, "pretrained", ())
        return [str(self.options[name]) for name in names if self.options.get(name)]

    def get_settings(self) -> dict[str, Any]:
        """Return all that could change the outputs: options, and the code and files they name."""
        files = [Path(v) for v in self.options.values() if isinstance(v, str | Path) and isfile(v)]  # noqa: PTH113
        return {
            "type": self.type,
            "options": json.loads(json.dumps(dict(self.options), default=str)),
            "revisions": {name: hub.get_revision(name) for name in self.models},
            "files": [hash_file(path) for path in files],
            "source": []
            if self.built_in
            else [hash_file(path) for path in list_source_files(self.cls)],
            **({"loader": hub.LOADER_VERSION} if self.built_in and self.models else {}),
        }

    def build(self, runtime: "Runtime | None" = None) -> Any:
        asks = "runtime" in inspect.signature(self.cls).parameters
        return self.cls(**self.options, **({"runtime": runtime} if asks else {}))


def find_class(
    key: str, name: str, table: Mapping[str, str], method: str = "__call__"
) -> type[Any]:
    """Import a name of `table`, `module:Class` or `path/to/file.py:Class`."""
    source, _, class_name = table.get(name, name).rpartition(":")
    if not source:
        raise InputError(
            f"{key}: unknown type {name!r}. {suggest_name(name, table)} A class of your own is "
            "`module:Class` or `file.py:Class`."
        )
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except (ImportError, SyntaxError, OSError) as error:
        raise InputError(f"{key}: cannot import {source}: {error}.") from error
    classes = {n: value for n, value in vars(module).items() if inspect.isclass(value)}
    if class_name not in classes:
        raise InputError(
            f"{key}: {source} has no class {class_name!r}. {suggest_name(class_name, classes)}"
        )
    if name not in table and not any(method in vars(base) for base in classes[class_name].__mro__):
        raise InputError(f"{key}: {name} needs a `{method}` method: see docs/extending.md.")
    return classes[class_name]


def _import_module(name: str) -> ModuleType:
    if name.startswith("."):
        raise ImportError("a module's name cannot start with a dot, and a file's ends in .py")
    _extend_import_path(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    name = f"sgs_plugin_{hash_file(path)[:16]}"
    if name not in sys.modules or sys.modules[name].__file__ != str(path):
        spec = spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = module = module_from_spec(spec)
        _extend_import_path(path.parent)
        try:
            # From the source: cached bytecode can miss an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _extend_import_path(directory: Path) -> None:
    """Let the user's code import sibling modules, without shadowing any library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()


def list_source_files(cls: type) -> list[Path]:
    files = (getattr(sys.modules.get(base.__module__), "__file__", None) for base in cls.__mro__)
    return [Path(file) for file in dict.fromkeys(files) if file]


def _validate_options(key: str, cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    every = inspect.signature(cls).parameters.values()
    named = {p.name: p for p in every if p.kind not in _VARIADIC_KINDS and p.name != "runtime"}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
    options = {name: p.default for name, p in named.items() if p.default is not p.empty}
    problems: list[str] = []
    for name, value in given.items():
        if name in named:
            with collect_errors(problems):
                options[name] = _validate_option(f"{key}.{name}", named[name], value)
        elif takes_any and name != "runtime":
            options[name] = value
        else:
            hint = suggest_name(name, named) if named else "It takes none."
            problems.append(f"{key}: unknown option {name!r}. {hint}")
    problems += [f"{key}.{name} is missing." for name in named if name not in {*options, *given}]
    raise_problems(problems)
    return options


def _validate_option(key: str, parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return value
    try:
        adapter = TypeAdapter(parameter.annotation, config=ConfigDict(allow_inf_nan=False))
        return adapter.validate_python(value)
    except PydanticUserError:
        return value  # A type that only the user's class understands.
    except ValidationError as error:
        raise InputError(f"{key}: {error.errors()[0]['msg']} (it is {value!r:.80}).") from error
