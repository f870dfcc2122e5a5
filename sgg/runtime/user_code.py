"""Users' own classes, named as `module:Class` or given as objects: finding their source, digesting and importing it."""

import ast
import importlib
import importlib.util
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

from pydantic import BaseModel

from sgg.errors import UserError
from sgg.files.fingerprints import digest

Base = TypeVar("Base")

_PICKLED = "class.pickle"
_loaded: dict[tuple[str, str], Any] = {}
"""Modules, by their name and the digest of their source."""
_copies: list[TemporaryDirectory[str]] = []


@dataclass(frozen=True)
class Source:
    """The code behind one class, as it was when it was read. Later edits do not reach it."""

    name: str
    files: Mapping[str, bytes]
    """By their paths under `root`: the class's module, and those that it imports from the same place."""
    digest: str
    """Of what the code does. Comments, docstrings and layout leave it as it is."""
    root: Path | None = None

    @classmethod
    def find(cls, name: str, folder: Path) -> "Source":
        """From a file in the folder, or else from an installed package. None of it is run."""
        module = name.partition(":")[0]
        if module.endswith(".py") or not all(word.isidentifier() for word in module.split(".")):
            raise UserError(f"{name}: write module:Class, such as my_head:MyHead for the file my_head.py")
        if module == "__main__":
            raise UserError(f"{name} was given as an object; pass the class itself again, from Python")
        package = module.partition(".")[0]
        local = (folder / f"{package}.py").exists() or (folder / package / "__init__.py").exists()
        installed = None if local else _installed_in(package)
        root, finder = installed or folder, _Finder(installed or folder, package if installed else None)
        try:
            finder.import_hook(module)
        except SyntaxError as error:
            raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
        except (ImportError, AttributeError):  # the second, for a folder with no __init__.py
            raise UserError(
                f"{name}: there is no {folder / module.replace('.', '/')}.py and no such installed module, "
                "or a folder that it lies in or imports from has no __init__.py"
            ) from None
        paths = sorted(Path(file) for found in finder.modules.values() if (file := getattr(found, "__file__", None)))
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        return cls(name, files, digest(*(part for path in files for part in (path, _syntax(path, files[path])))), root)

    @classmethod
    def of_class(cls, given: type, folder: Path) -> "Source":
        """A class that no file holds, as in a notebook, is kept by value."""
        import cloudpickle

        if given.__module__ != "__main__" and given.__qualname__ == given.__name__:
            with suppress(UserError):
                return cls.find(f"{given.__module__}:{given.__name__}", folder)
        definition = digest(_definition(given, given.__module__, set()))
        _loaded["__main__", definition] = SimpleNamespace(**{given.__name__: given})
        return cls(f"__main__:{given.__name__}", {_PICKLED: cloudpickle.dumps(given)}, definition)

    @property
    def modules(self) -> dict[str, bytes]:
        """The files by the names under which they are imported."""
        names = (".".join(PurePosixPath(path.partition(".")[0]).parts).removesuffix(".__init__") for path in self.files)
        return dict(sorted(zip(names, self.files.values(), strict=True)))

    def write(self, folder: Path) -> None:
        for path, data in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)

    def load(self, base: type[Base]) -> type[Base]:
        module, _, class_name = self.name.partition(":")
        if (module, self.digest) not in _loaded:
            _loaded[module, self.digest] = self._import(module, class_name)
        found = getattr(_loaded[module, self.digest], class_name, None)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(f"{self.name}: {module} has no class {class_name} that derives from {base.__name__}")
        return found

    def _import(self, module: str, class_name: str) -> Any:
        """Past `sys.modules` and past bytecode, which misses an edit that keeps a file's size within a second."""
        if _PICKLED in self.files:
            return SimpleNamespace(**{class_name: pickle.loads(self.files[_PICKLED])})
        root = self.root
        if not (root and all((root / p).is_file() and (root / p).read_bytes() == own for p, own in self.files.items())):
            _copies.append(TemporaryDirectory(prefix="sgg-code-"))
            self.write(root := Path(_copies[-1].name))
        names = list(self.modules)
        hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        settings = sys.dont_write_bytecode, sys.pycache_prefix
        sys.dont_write_bytecode, sys.pycache_prefix = True, str(root / ".no-bytecode")
        sys.path.insert(0, str(root))
        importlib.invalidate_caches()
        try:
            return importlib.import_module(module)
        finally:
            sys.path.remove(str(root))
            sys.dont_write_bytecode, sys.pycache_prefix = settings
            for name in names if root != self.root else ():  # the user's own imports must not find an old copy
                sys.modules.pop(name, None)
            sys.modules.update(hidden)


def name_classes(value: Any, folder: Path, sources: dict[str, Source]) -> Any:
    """Settings with a name in place of each class. The classes' sources are added to `sources`."""
    if isinstance(value, type):
        source = Source.of_class(value, folder)
        sources[source.name] = source
        return source.name
    if isinstance(value, Mapping):
        return {key: name_classes(item, folder, sources) for key, item in value.items()}
    return [name_classes(item, folder, sources) for item in value] if isinstance(value, list | tuple) else value


class _Finder(ModuleFinder):
    """Follows imports within one folder; in a folder of installed packages, within one package."""

    def __init__(self, root: Path, package: str | None) -> None:
        super().__init__([str(root)], excludes=["sgg"])  # the repository's root is a workspace too
        self.package = package

    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        if path is None and self.package not in (None, name):
            raise ImportError(name)
        return super().find_module(name, path, parent)


def _installed_in(package: str) -> Path | None:
    """The folder that holds an importable package."""
    loaded = sys.modules.pop(package, None)  # it may be of another workspace
    try:
        spec = importlib.util.find_spec(package)
    finally:
        sys.modules.update({package: loaded} if loaded else {})
    return Path(spec.origin).parents[bool(spec.submodule_search_locations)] if spec and spec.origin else None


def _syntax(path: str, data: bytes) -> str | bytes:
    if not path.endswith(".py"):
        return data
    tree = ast.parse(data)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [own for own in body if not (isinstance(own, ast.Expr) and isinstance(own.value, ast.Constant))]
    return ast.unparse(tree)


def _definition(value: Any, module: str, seen: set[int]) -> Any:
    """A class's bytecode and values, and those of all that it uses from its own module, as JSON holds them."""
    from dask.tokenize import tokenize

    def each(values: Any) -> list[Any]:
        return [_definition(item, module, seen) for item in values]

    value = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, each(value.co_consts)]
    if isinstance(value, ModuleType):
        return value.__name__
    if not isinstance(value, type | FunctionType):
        return each(value) if isinstance(value, list | tuple) else tokenize(value)
    if value.__module__ != module or id(value) in seen or (isinstance(value, type) and issubclass(value, BaseModel)):
        return value.__qualname__  # a run records its settings anyway
    seen.add(id(value))
    if isinstance(value, type):
        members = {key: own for key, own in vars(value).items() if callable(own) or not key.startswith("__")}
        return [list(members), each([*value.__bases__, *members.values()])]
    used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return each([value.__code__, value.__defaults__, value.__kwdefaults__, *closure, *used])


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for own in code.co_consts if isinstance(own, CodeType) for name in _names(own))]
