"""Loading a lab's own Python class. That runs its code, so the name must never come from a socket or a recording."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError
from .sibling_modules import find_sibling_modules, make_siblings_importable, read_sources

_loaded_files: dict[Path, tuple[list[bytes], ModuleType]] = {}
"""For each file that `load_class_by_spec` has run: the sources of it and its siblings, and its module."""


def load_class(path: Path, class_name: str) -> Any:
    """Run the file at `path` and return its class `class_name`."""
    return _get_class(_run_file(path), path, class_name)


def load_class_by_spec(spec: str, *, reload_if_changed: bool = False) -> Any:
    """`spec` is `FILE.py:Class` or `module:Class`. Like a module, a file runs once in each process."""
    source, _, class_name = spec.rpartition(":")
    if not source.endswith(".py"):
        return _get_class(_run_import(lambda: importlib.import_module(source), source), source, class_name)
    path = Path(source).expanduser().absolute()
    if reload_if_changed or path not in _loaded_files:
        sources = _run_import(lambda: _read_sources(path), path)
        if path not in _loaded_files or _loaded_files[path][0] != sources:
            _loaded_files[path] = sources, _run_file(path)
    return _get_class(_loaded_files[path][1], path, class_name)


def describe_exception(error: BaseException) -> str:
    """Return the type and text of `error`, and the file and line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    has_own_location = isinstance(error, SyntaxError) or not frames or frames[-1].filename == __file__
    return repr(error) if has_own_location else f"{error!r} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"


def _read_sources(path: Path) -> list[bytes]:
    if not path.is_file():
        raise InputError(f"{path}: no such Python file")
    return [source for module in (path, *find_sibling_modules(path)) for source in read_sources(module)]


def _run_file(path: Path) -> ModuleType:
    """The file becomes a module of a package that stands for its directory, so that relative imports work too."""
    package_name = f"steadyhand_plugin_{hashlib.sha256(bytes(path.absolute().parent)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(f"{package_name}.{path.stem.replace('.', '_')}", path)
    if not (spec and spec.loader and path.is_file()):
        raise InputError(f"{path}: no such Python file")
    loader = spec.loader

    def run_file() -> ModuleType:
        make_siblings_importable(path, package_name)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look themselves up there
        loader.exec_module(module)
        return module

    return _run_import(run_file, path)


def _run_import[Result](import_module: Callable[[], Result], source: object) -> Result:
    try:
        return import_module()
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{source}: importing it raised {describe_exception(error)}") from None


def _get_class(module: ModuleType, source: object, class_name: str) -> Any:
    if not isinstance(plugin_class := getattr(module, class_name, None), type):
        raise InputError(f"{source} has no class {class_name}")
    return plugin_class
