"""Find what a user's class reads: the modules that it imports, and the files in its options.

Imports are found in the source, so nothing is imported and an import inside a function counts.
"""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from os.path import expanduser, isdir
from pathlib import Path

from sgs.base.files import hash_file, map_files
from sgs.base.store import hash_values

# They define the plugin interfaces, and compute nothing that a plugin's outputs depend on.
INTERFACE_MODULES = ("sgs.scoring.base", "sgs.regions.base", "sgs.detectors.detection")
IMPORT_FUNCTIONS = ("import_module", "__import__")
MAX_HASHED_FILES = 10_000


@dataclass
class Imports:
    """The transitive imports of some source files, without the standard library."""

    files: dict[Path, str] = field(default_factory=dict)  # The SHA-256 of each source file.
    libraries: dict[str, str] = field(default_factory=dict)  # Versions, by distribution name.


def find_imports(modules: Mapping[Path, str], option_strings: Sequence[str] = ()) -> Imports:
    """Return the transitive imports of `modules`, which maps source files to their packages.

    A module name that is computed at run time may come from `option_strings`, and so may a
    directory that the code adds to `sys.path`.
    """
    finder = _ImportFinder(option_strings)
    for path, package in modules.items():
        finder.add_file(path, package)
    files = {path: digest for path, digest in finder.imports.files.items() if path not in modules}
    return Imports(files, dict(sorted(finder.imports.libraries.items())))


def is_installed_file(path: Path) -> bool:
    """Return whether `path` belongs to the standard library or to an installed package."""
    is_standard = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def hash_directory(directory: Path) -> str:
    """Hash the names and content of the files under `directory`.

    Above MAX_HASHED_FILES files, size and modification time are hashed instead of the content.
    """
    files = sorted(_walk_files(directory))

    def identify_file(path: Path) -> object:
        with suppress(OSError):  # The plugin cannot read this file either.
            if len(files) <= MAX_HASHED_FILES:
                return hash_file(path)
            status = path.stat()
            return status.st_size, status.st_mtime_ns
        return None

    names = [ascii(path.relative_to(directory).as_posix()) for path in files]
    return hash_values(names, map_files(identify_file, files))


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, except hidden files, bytecode and runs' results."""
    visited = set()
    for parent, subdirectories, names in directory.walk(follow_symlinks=True):
        is_result_directory = parent != directory and any(parent.glob("outputs/image*-*"))
        if (resolved := parent.resolve()) in visited or is_result_directory:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith((".", "__pycache__"))
        )
        paths = (parent / name for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file())


class _ImportFinder:
    def __init__(self, option_strings: Sequence[str]) -> None:
        self.option_strings = option_strings
        self.imports = Imports()
        self.directories: list[str] = []  # Those that the code may add to `sys.path`.

    def add_file(self, path: Path, package: str) -> None:
        if path in self.imports.files or not path.is_file():
            return
        self.imports.files[path] = hash_file(path)
        nodes: list[ast.AST] = []
        with suppress(SyntaxError, ValueError):  # Importing this file would fail too.
            nodes = _list_nodes(ast.parse(path.read_bytes())) if path.suffix == ".py" else []
        if any(map(_is_sys_path, nodes)):
            self._add_search_directories(path, _list_strings(nodes))
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, package)
            elif isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                self._add_module(name, package, [alias.name for alias in node.names])
            elif isinstance(node, ast.Call) and _get_function_name(node) in IMPORT_FUNCTIONS:
                self._add_dynamic_import(node, path, package, _list_strings(nodes))

    def _add_search_directories(self, path: Path, strings: Sequence[str]) -> None:
        parents = (path.parent, path.parent.parent, Path.cwd())
        for text in ("", *strings, *self.option_strings):
            for directory in (os.path.join(p, expanduser(text)) for p in parents):  # noqa: PTH111, PTH118
                if directory not in self.directories and isdir(directory):  # noqa: PTH112
                    self.directories.append(directory)

    def _add_dynamic_import(
        self, call: ast.Call, path: Path, package: str, strings: Sequence[str]
    ) -> None:
        """Add the module that `call` imports or, if its name is computed, every candidate."""
        if call.args and isinstance(name := getattr(call.args[0], "value", None), str):
            self._add_module(name, package)
            return
        for text in (*strings, *self.option_strings):
            if match := re.fullmatch(r"(\.*\w[\w.]*?)\.?(?::\w+|\{\w*\}|%s)?", text):
                self._add_module(match[1], package, ["*"])
        if package:
            self._add_module(package, "", ["*"])

    def _add_module(self, name: str, package: str, members: Collection[str] = ()) -> None:
        """Add the module `name`, its parent packages, and the `members` that are submodules."""
        try:
            name = resolve_name(name, package)
        except ImportError:
            return
        top_level, *parts = name.split(".")
        if name in INTERFACE_MODULES or top_level in sys.stdlib_module_names:
            return
        for spec in self._find_top_level_specs(top_level):
            if distributions := _find_distributions(spec):
                for distribution in distributions:
                    self._add_library(distribution)
            else:
                self._add_source(spec, parts, members)

    def _find_top_level_specs(self, name: str) -> list[ModuleSpec]:
        specs = [PathFinder.find_spec(name, [directory]) for directory in self.directories]
        with suppress(ImportError, ValueError):
            specs.append(find_spec(name))
        return list(filter(None, specs))

    def _add_source(self, spec: ModuleSpec, parts: Sequence[str], members: Collection[str]) -> None:
        # This package's root only exports the API lazily, which would add every module.
        if spec.origin and not (spec.name == "sgs" and parts):
            self.add_file(Path(spec.origin).resolve(), spec.parent or "")
        if not (locations := list(spec.submodule_search_locations or ())):
            return
        if parts:
            if child := _find_submodule(spec.name, parts[0], locations):
                self._add_source(child, parts[1:], members)
        elif "*" in members:
            for location in map(Path, locations):
                for path in sorted(location.rglob("*.py")):
                    package = ".".join([spec.name, *path.parent.relative_to(location).parts])
                    self.add_file(path.resolve(), package)
        else:
            for member in members:
                self._add_source(spec, [member], ())

    def _add_library(self, name: str) -> None:
        """Add the version of the distribution `name`, and of those that it requires."""
        name = re.sub(r"[-_.]+", "-", name).lower()
        if name in self.imports.libraries:
            return
        with suppress(metadata.PackageNotFoundError):
            distribution = metadata.distribution(name)
            self.imports.libraries[name] = distribution.version
            for requirement in distribution.requires or ():
                if not re.search(r"\bextra\s*==", requirement):
                    self._add_library(re.split(r"[^\w.-]", requirement)[0])


def _find_submodule(package: str, name: str, locations: list[str]) -> ModuleSpec | None:
    # For a dotted name, PathFinder needs the parent of a namespace package to be imported.
    if (found := PathFinder.find_spec(name, locations)) is None:
        return None
    spec = ModuleSpec(f"{package}.{name}", None, origin=found.origin)
    if found.submodule_search_locations is not None:
        spec.submodule_search_locations = [str(Path(location, name)) for location in locations]
    return spec


def _find_distributions(spec: ModuleSpec) -> list[str]:
    """Return the released distributions that install the top-level module `spec`.

    One that was installed from a directory or a repository can change without a new version, so
    it is treated as source code.
    """
    location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    if not is_installed_file(Path(location)):
        return []
    try:  # Most modules have their distribution's name, and listing all of them takes 0.5 s.
        names = [metadata.distribution(spec.name).name]
    except metadata.PackageNotFoundError:
        names = _map_modules_to_distributions(tuple(sys.path)).get(spec.name, [])
    urls = (metadata.distribution(name).read_text("direct_url.json") or "" for name in names)
    return [] if any('"dir_info"' in url or '"vcs_info"' in url for url in urls) else names


@cache
def _map_modules_to_distributions(search_path: tuple[str, ...]) -> Mapping[str, list[str]]:
    """Return the distributions by top-level module. `search_path` is the key of the cache."""
    return metadata.packages_distributions()


def _list_nodes(tree: ast.AST) -> list[ast.AST]:
    """Return the nodes of `tree`, except the bodies of `if TYPE_CHECKING:`, which never run."""
    nodes = [tree]
    for node in nodes:
        match node:
            case ast.If(ast.Name("TYPE_CHECKING")):
                nodes += node.orelse
            case _:
                nodes += ast.iter_child_nodes(node)
    return nodes


def _is_sys_path(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(ast.Name("sys"), "path") | ast.Attribute(ast.Name("site"), "addsitedir"):
            return True
    return False


def _get_function_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _list_strings(nodes: Iterable[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
