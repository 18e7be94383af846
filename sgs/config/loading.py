"""Read a YAML config, apply `key=value` overrides and report validation errors."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sgs.base.errors import InputError, find_close_name, raise_problems
from sgs.base.files import get_built_in_directory, read_text
from sgs.base.limits import MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_NESTING
from sgs.config.fields import Section
from sgs.config.schema import EvalConfig


def load_config[S: Section](
    schema: type[S], source: str | Path, overrides: Sequence[str] = (), **flags: Any
) -> S:
    """Read the file or built-in config `source`. Flags that are not None take precedence."""
    path = find_config(source)
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config.")
    values = _parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a config: it must hold `key: value` lines.")
    config = parse_config(schema, values, overrides, origin=str(path), **flags)
    if isinstance(config, EvalConfig):
        config.fusion.check_unused_keys(list_fusion_overrides(overrides))
    return config


def list_fusion_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the keys under `fusion` that `overrides` set."""
    keys = (override.partition("=")[0].partition(".") for override in overrides)
    return [key for section, _, key in keys if section == "fusion"]


def parse_config[S: Section](
    schema: type[S],
    values: Mapping[str, Any],
    overrides: Sequence[str] = (),
    origin: str = "config",
    **flags: Any,
) -> S:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise InputError(f"{override!r} is not an override: write `key=value`.")
        # YAML would read a template such as `{id}.jpg` as the start of a mapping.
        is_template = key.endswith("columns.image") and text.startswith("{")
        value = text if is_template else _parse_yaml(text, f"The override of {key}")
        values = _apply_override(values, schema, key, value)
    values = {**values, **{key: value for key, value in flags.items() if value is not None}}
    try:
        return schema.model_validate(schema.prepare_values(values))
    except ValidationError as error:
        raise_problems([f"{origin}: {problem}" for problem in _format_errors(error, schema)])
        raise


def _apply_override(values: Any, annotation: Any, dotted_key: str, value: Any) -> Any:
    """Return a copy of the nested `values`, of type `annotation`, with one key set."""
    if not dotted_key:
        return value
    values, annotation = _expand_shorthand(values, annotation)
    key, _, rest = dotted_key.partition(".")
    item_type = (get_args(annotation) or [Any])[-1]
    if isinstance(values, list | tuple):
        if not key.isdecimal() and len(values) == 1:
            key, rest = "0", dotted_key
        if not key.isdecimal() or int(key) > len(values):
            raise InputError(f"The override of {key!r} needs an index from 0 to {len(values)}.")
        index = int(key)
        old = values[index] if index < len(values) else None
        return [*values[:index], _apply_override(old, item_type, rest, value), *values[index + 1 :]]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        item_type = get_type_hints(annotation, include_extras=True).get(key, Any)
    section = values if isinstance(values, Mapping) else {}
    return {**section, key: _apply_override(section.get(key), item_type, rest, value)}


def _expand_shorthand(values: Any, annotation: Any) -> tuple[Any, Any]:
    """Apply the type's `BeforeValidator`s, such as path to `{path: ...}`; return the bare type."""
    while get_origin(annotation) in (Annotated, Union, UnionType):
        annotation, *metadata = get_args(annotation)
        for validator in metadata:
            if isinstance(validator, BeforeValidator):
                values = validator.func(values)  # type: ignore[call-arg]
    return values, annotation


def list_built_in_configs() -> dict[str, Path]:
    return {file.stem: file for file in get_built_in_directory("configs").glob("*.yaml")}


def find_config(source: str | Path) -> Path:
    """Return the file `source`, or the built-in config of that bare name."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    known = list_built_in_configs()
    if str(source) in known:
        return known[str(source)]
    raise InputError(
        f"There is no config file {source}. The built-in ones are: {', '.join(sorted(known))}."
    )


def _parse_yaml(text: str, origin: str) -> Any:
    size_error = InputError(
        f"{origin} is over the limit of {MAX_NESTING} levels or {MAX_CONFIG_VALUES:,} values."
    )
    try:
        values = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise size_error from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", error)
        raise InputError(f"{origin} is not valid YAML{line}: {reason}") from error
    # Aliases can make a small file expand exponentially, so count during the traversal.
    for count, depth in enumerate(_walk_depths(values, 0)):
        if depth > MAX_NESTING or count > MAX_CONFIG_VALUES:
            raise size_error
    return values


def _walk_depths(value: Any, depth: int) -> Iterator[int]:
    yield depth
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_depths(item, depth + 1)


def _format_errors(error: ValidationError, schema: type[Section]) -> list[str]:
    """Format each error. A section's unknown keys with no suggestion share one message."""
    problems = []
    unmatched: dict[tuple[str, ...], list[str]] = {}  # By the section's known keys.
    for item in error.errors():
        if item["type"] != "extra_forbidden":
            problems.append(_format_error(item))
            continue
        *parents, name = map(str, item["loc"])
        key, known = repr(".".join([*parents, name])), _list_keys(schema, parents)
        if match := find_close_name(name, known):
            problems.append(f"unknown key {key}. Did you mean {match!r}?")
        else:
            unmatched.setdefault(known, []).append(key)
    return [
        f"unknown key{'s' * (len(keys) > 1)} {', '.join(keys)}. Choose from: {', '.join(known)}."
        for known, keys in unmatched.items()
    ] + problems


def _format_error(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "missing":
        return f"{key} is missing."
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message} (it is {str(error['input'])[:80]!r})." if key else message


def _list_keys(schema: type[BaseModel], parents: Sequence[str]) -> tuple[str, ...]:
    for name in parents:
        if name in schema.model_fields:
            schema = next(_find_models(schema.model_fields[name].annotation), schema)
    return tuple(sorted(schema.model_fields))


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)
