"""The registries of built-in classes, and the loading and validation of users' classes."""

import importlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from itertools import filterfalse
from os.path import expanduser, isdir, isfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from sgs.base import hub
from sgs.base.dependencies import find_imports, hash_directory, is_installed_file
from sgs.base.errors import InputError, collect_errors, raise_problems, suggest_name
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.config import Component

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

DETECTORS = {
    "hammer": "sgs.detectors.hammer.detector:HammerDetector",
    "cscl": "sgs.detectors.cscl:CsclDetector",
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

SPEED_OPTIONS = ("device", "batch_size", "workers", "num_workers")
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
        plugin_class = find_class(key, component.type, table)
        options = _validate_options(key, plugin_class, component.options)
        return cls(key, component.type, plugin_class, options)

    @property
    def is_built_in(self) -> bool:
        return ":" not in self.type

    @property
    def models(self) -> list[str]:
        """The values of the options that the class lists in `pretrained`."""
        names = getattr(self.cls, "pretrained", ())
        return [str(self.options[name]) for name in names if self.options.get(name)]

    def get_settings(self) -> dict[str, Any]:
        """Return all that could change the outputs: options, code, libraries and files."""
        return self._settings

    def compute_identity(self) -> str:
        """Hash the class's code and options, with each path replaced by its content.

        The identity does not depend on library versions or on the options in SPEED_OPTIONS.
        """
        settings = self._settings
        options = {
            name: _map_strings(value, lambda text: self._path_hashes.get(text, text))
            for name, value in sorted(self.options.items())
            if name not in SPEED_OPTIONS and name not in getattr(self.cls, "pretrained", ())
        }
        own_file, *base_files = _list_class_files(self.cls)
        files = [own_file, *filterfalse(is_installed_file, base_files)]
        code = [*map(hash_file, files), *settings.get("imports", ())]
        return hash_values(self.cls.__name__, code, options, [*settings["revisions"].values()])

    def build(self, runtime: "Runtime | None" = None) -> Any:
        """Construct the class. It receives copies of the options, which it may modify."""
        takes_runtime = "runtime" in inspect.signature(self.cls).parameters
        options = {
            name: deepcopy(value) if isinstance(value, list | dict | set) else value
            for name, value in self.options.items()
        }
        return self.cls(**options, **({"runtime": runtime} if takes_runtime else {}))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        strings = _list_strings(self.options)
        settings = {
            "type": self.type,
            "options": json.loads(json.dumps(dict(self.options), default=str)),
            "revisions": {name: hub.get_revision(name) for name in self.models},
            "files": [self._path_hashes[text] for text in strings if text in self._path_hashes],
        }
        if self.is_built_in:
            return (
                settings | {"source": []} | ({"loader": hub.LOADER_VERSION} if self.models else {})
            )
        return settings | hash_class_code(self.type, self.cls, strings)

    @cached_property
    def _path_hashes(self) -> dict[str, str]:
        """The content hash of each file or directory that an option names."""
        hashes = {}
        for text in dict.fromkeys(_list_strings(self.options)):
            path = Path(expanduser(text))  # noqa: PTH111
            # A built-in class identifies the files of its directories itself, as models do.
            is_hashed_elsewhere = self.is_built_in or text in self.models
            is_separator = not text or text == path.anchor
            if isfile(path):  # noqa: PTH113
                hashes[text] = hash_file(path)
            elif isdir(path) and not is_hashed_elsewhere and not is_separator:  # noqa: PTH112
                hashes[text] = hash_directory(path)
        return hashes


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
        module = importlib.import_module(source) if name in table else _import_source(source)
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


def _import_source(source: str) -> ModuleType:
    return _import_file(Path(source)) if source.endswith(".py") else _import_module(source)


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
    """Append `directory` to `sys.path`, so that its modules shadow no library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()


def hash_class_code(name: str, cls: type, option_strings: Sequence[str] = ()) -> dict[str, Any]:
    """Identify the code of the user's class `cls`, which the config calls `name`.

    `source` has the hashes of the files that define the class and its bases. `imports` and
    `libraries`, which are present unless empty, cover all that those files import.
    """
    defining = _list_class_files(cls)
    named = _list_module_files([_import_source(name.rpartition(":")[0])])
    imports = find_imports(named | defining, option_strings)
    reexporting = [hash_file(path) for path in named if path not in defining]
    found = {
        "imports": sorted([*reexporting, *imports.files.values()]),
        "libraries": imports.libraries,
    }
    return {"source": list(map(hash_file, defining))} | {k: v for k, v in found.items() if v}


def _list_class_files(cls: type) -> dict[Path, str]:
    return _list_module_files(sys.modules.get(base.__module__) for base in cls.__mro__)


def _list_module_files(modules: Iterable[ModuleType | None]) -> dict[Path, str]:
    """Return the package name of each module that has a file, by that file."""
    return {
        Path(file).resolve(): module.__package__ or ""
        for module in modules
        if module and (file := getattr(module, "__file__", None))
    }


def _map_strings(value: Any, function: Callable[[str], Any]) -> Any:
    """Apply `function` to each string or path in a nested option, and return JSON values."""
    if isinstance(value, str | Path):
        return function(str(value))
    if isinstance(value, BaseModel) or (is_dataclass(value) and hasattr(value, "__dict__")):
        value = vars(value)
    if isinstance(value, Mapping):
        return [_map_strings(pair, function) for pair in value.items()]
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_map_strings(item, function) for item in value]
    return value


def _list_strings(options: Mapping[str, Any]) -> list[str]:
    """Return the strings and paths in the values of `options`, at any depth."""
    strings: list[str] = []
    _map_strings(list(options.values()), strings.append)
    return strings


def _validate_options(key: str, cls: type, configured: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in _VARIADIC_KINDS and p.name != "runtime"}
    takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
    options = {name: p.default for name, p in named.items() if p.default is not p.empty}
    problems: list[str] = []
    for name, value in configured.items():
        if name in named:
            with collect_errors(problems):
                options[name] = _validate_option(f"{key}.{name}", named[name], value)
        elif takes_any_keyword and name != "runtime":
            options[name] = value
        else:
            hint = suggest_name(name, named) if named else "It takes none."
            problems.append(f"{key}: unknown option {name!r}. {hint}")
    problems += [
        f"{key}.{name} is missing." for name in named if name not in {*options, *configured}
    ]
    raise_problems(problems)
    return options


def _validate_option(key: str, parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return value
    try:
        adapter = TypeAdapter(parameter.annotation, config=ConfigDict(allow_inf_nan=False))
        return adapter.validate_python(value)
    except PydanticUserError:
        return value  # A type that pydantic cannot validate.
    except ValidationError as error:
        raise InputError(f"{key}: {error.errors()[0]['msg']} (it is {value!r:.80}).") from error
