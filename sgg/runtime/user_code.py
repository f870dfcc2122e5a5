"""Users' own classes, named as `module:Class`: finding their source, fingerprinting it, and importing it."""

import importlib
import sys
from collections.abc import Iterable
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from sgg.errors import UserError
from sgg.files.fingerprints import digest

Base = TypeVar("Base")

_imported: dict[str, ModuleType] = {}
"""By the fingerprint of their source."""


def _sources(name: str, folder: Path) -> dict[str, Path]:
    """The module's file and those that it imports from the same place, found without running any."""
    module = name.partition(":")[0]
    if module.endswith(".py") or not all(word.isidentifier() for word in module.split(".")):
        raise UserError(f"{name}: write module:Class, such as my_head:MyHead for the file my_head.py")
    finder = ModuleFinder([str(folder)], excludes=["sgg"])  # the repository's root is a workspace too
    try:
        finder.import_hook(module)
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    except (ImportError, AttributeError):  # the second, for a folder with no __init__.py
        path = folder / f"{module.replace('.', '/')}.py"
        raise UserError(
            f"{name}: there is no {path}, or a folder that it lies in or imports from has no __init__.py"
        ) from None
    found = {name: getattr(module, "__file__", None) for name, module in sorted(finder.modules.items())}
    return {name: Path(file) for name, file in found.items() if file}


def fingerprints(names: Iterable[str], folder: Path) -> dict[str, str]:
    """The digest of the source behind each of these names that is a user's."""
    return {
        name: digest(*(part for module, path in _sources(name, folder).items() for part in (module, path.read_bytes())))
        for name in names
        if ":" in name
    }


def load_class(name: str, base: type[Base], folder: Path) -> type[Base]:
    module_name, _, class_name = name.partition(":")
    fingerprint = digest(module_name, fingerprints([name], folder)[name])
    if fingerprint not in _imported:
        _imported[fingerprint] = _import_afresh(module_name, _sources(name, folder), folder)
    found = getattr(_imported[fingerprint], class_name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{name}: {module_name} has no class {class_name} that derives from {base.__name__}")
    return found


def _import_afresh(module: str, modules: Iterable[str], folder: Path) -> ModuleType:
    """Past `sys.modules` and past bytecode, which misses an edit that keeps a file's size within a second."""
    hidden = {name: sys.modules.pop(name) for name in modules if name in sys.modules}
    settings = sys.dont_write_bytecode, sys.pycache_prefix
    sys.dont_write_bytecode, sys.pycache_prefix = True, str(folder / ".no-bytecode")
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode, sys.pycache_prefix = settings
        sys.modules.update(hidden)
