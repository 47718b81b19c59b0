"""The modules that a lab's Python file imports from its own directory."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from .errors import InputError

_directories: list[Path] = []
"""Those of the files that have been loaded, the latest first."""
_imported_sources: dict[Path, list[bytes]] = {}


class _SiblingFinder:
    """Searches `_directories`. Child processes would inherit entries of `sys.path`, in an order that suits one file."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return None if path is not None else PathFinder.find_spec(name, list(map(str, _directories)))


def find_sibling_modules(path: Path) -> dict[Path, bool]:
    """Return the files and packages beside `path` that it imports, directly or not, without running any.

    Each value tells whether an absolute import names that sibling.
    """
    siblings: dict[Path, bool] = {}
    pending_files = [path]
    while pending_files:
        file = pending_files.pop()
        for name, is_absolute in _list_imports(file, len(file.relative_to(path.parent).parts)):
            sibling = _locate_sibling(path.parent, name, is_absolute)
            if sibling and sibling != path:
                if sibling not in siblings:
                    pending_files += _list_python_files(sibling)
                siblings[sibling] = is_absolute or siblings.get(sibling, False)
    return siblings


def make_siblings_importable(path: Path, package_name: str) -> None:
    """Let `path` import its siblings by name, or relative to `package_name`. A changed one is imported afresh.

    The directory is searched after `sys.path`, so that no file in it replaces a library of the daemon.
    """
    path = path.absolute()
    if _SiblingFinder not in sys.meta_path:
        sys.meta_path.append(_SiblingFinder)
    _directories[:] = dict.fromkeys([path.parent, *_directories])
    importlib.invalidate_caches()
    sys.modules.setdefault(package_name, ModuleType(package_name)).__path__ = [str(path.parent)]
    for sibling, is_absolute in find_sibling_modules(path).items():
        sources = read_sources(sibling)
        has_changed = _imported_sources.get(sibling, sources) != sources
        _imported_sources[sibling] = sources
        if has_changed:
            _unload_module(f"{package_name}.{sibling.stem}")
            vars(sys.modules[package_name]).pop(sibling.stem, None)
        if is_absolute:
            _select_sibling(sibling, has_changed)


def read_sources(path: Path) -> list[bytes]:
    """Return the contents of a module's file, or of each Python file in a package."""
    return [file.read_bytes() for file in _list_python_files(path)]


def _list_python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def _select_sibling(sibling: Path, has_changed: bool) -> None:
    """Make `import NAME` return `sibling`, and not the module of that name beside another lab's file."""
    directory = _find_import_directory(sibling.stem)
    if directory in _directories and (has_changed or directory != sibling.parent):
        _unload_module(sibling.stem)
        directory = _find_import_directory(sibling.stem)
    if not directory or directory.resolve() != sibling.parent.resolve():
        raise InputError(f"{sibling} has the name of an installed module, which an import would return; rename it")


def _list_imports(file: Path, depth: int) -> Iterator[tuple[str, bool]]:
    """Yield each import's first name, and whether it is absolute. A relative import of level `depth` is a sibling's."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import | ast.ImportFrom) and (level := getattr(node, "level", 0)) in (0, depth):
            module_name = getattr(node, "module", None)
            for name in [module_name] if module_name else [alias.name for alias in node.names]:
                yield name.partition(".")[0], level == 0


def _locate_sibling(directory: Path, name: str, is_absolute: bool) -> Path | None:
    package = directory / name
    if is_absolute and name == __name__.partition(".")[0]:
        return None
    if (package / "__init__.py").is_file():
        return package
    if (file := directory / f"{name}.py").is_file():
        return file
    if package.is_dir():  # a namespace package, which any installed module of that name overrides
        import_directory = _find_import_directory(name) if is_absolute else None
        is_installed = is_absolute and importlib.util.find_spec(name) is not None
        if not is_installed or import_directory in (directory, *_directories):
            return package
    return None


def _find_import_directory(name: str) -> Path | None:
    """Return the directory in which `import name` finds its file or package. None if it has neither."""
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    return Path(spec.origin).parent if spec and spec.origin and spec.has_location else None


def _unload_module(name: str) -> None:
    for loaded_name in [loaded_name for loaded_name in sys.modules if f"{loaded_name}.".startswith(f"{name}.")]:
        del sys.modules[loaded_name]
