"""The user's own code, named as `module` or `module:attribute`. A module may be a `.py` file."""

import ast
import contextlib
import ctypes
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tfpipe.errors import InputError, brief

# Where the libraries are, which a user installs and does not edit.
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(__file__) + os.sep,
)
_SOURCES: dict[ModuleType, bytes] = {}  # As they were when they were last used.


def load(name: str, folders: Sequence[str] = ()) -> Any:
    module, attribute = split(name)
    keep_triton_apart()
    try:
        is_file = module.endswith(".py")
        found = _import_file(module) if is_file else _import(module, [*folders, os.getcwd()])
        return functools.reduce(getattr, attribute.split("."), found) if attribute else found
    except Exception as error:
        raise InputError(f"Cannot import {name}: {brief(error)}") from error


def keep_triton_apart() -> None:
    """To be called before code that may import PyTorch's Triton, as torchvision does.

    TensorFlow 2.20 exports its LLVM, and Triton crashes if it binds to that and not to its own.
    """
    version = getattr(sys.modules.get("tensorflow"), "__version__", "")
    if version.startswith(("2.20.", "2.21.")) and (triton := importlib.util.find_spec("triton")):
        for library in Path(triton.origin or "").parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND)


def split(name: str) -> tuple[str, str]:
    """The module, and the attribute if there is one."""
    match = re.fullmatch(r"(.+):([\w.]+)", name)
    return (match[1], match[2]) if match else (name, "")


def _import(module: str, folders: list[str]) -> ModuleType:
    """Looks in `folders` last, so that a file there cannot stand in for a library."""
    sys.path.extend(folders)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(module)
    finally:
        sys.path.reverse()
        for folder in folders:
            sys.path.remove(folder)
        sys.path.reverse()


def _import_file(given: str) -> ModuleType:
    path = Path(given).expanduser().resolve(strict=True)
    module = _import(path.stem, [str(path.parent)])
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ImportError(f"another module is named {path.stem}; rename the file")
    return module


def folders_of(names: Iterable[str]) -> list[str]:
    """Where those of the modules were found that are imported, and are not installed."""
    folders = []
    for module in (split(name)[0] for name in names):
        if (path := _file_of(sys.modules.get(module))) and not str(path).startswith(_LIBRARIES):
            folders.append(str(path.parents[module.count(".") + (path.stem == "__init__")]))
    return list(dict.fromkeys(folders))


def source_digest(names: Iterable[str], *, with_imports: bool) -> str:
    """Changes when a named module is edited, or the one that defines its function.

    `with_imports` adds the user's own modules that those import, at any depth.
    """
    found = ((load(split(name)[0]), inspect.getmodule(load(name))) for name in names)
    modules = [module for pair in found for module in pair if _file_of(module)]
    sources = {
        _source(module) for module in [*modules, *(_own_modules(modules) if with_imports else ())]
    }
    return hashlib.sha256(repr(sorted(sources)).encode()).hexdigest()


def load_fresh(names: Sequence[str], folders: Sequence[str]) -> None:
    """Imports them, and anew if one of the user's modules was edited since the last call."""
    for name in names:
        load(name, folders)
    modules = _own_modules(load(split(name)[0]) for name in names)
    if any(_SOURCES.get(module, _source(module)) != _source(module) for module in modules):
        for module in modules:
            if module.__name__ != "__main__":
                sys.modules.pop(module.__name__, None)
            _SOURCES.pop(module, None)
        return load_fresh(names, folders)
    _SOURCES.update((module, _source(module)) for module in modules)


def _own_modules(start: Iterable[ModuleType | None]) -> list[ModuleType]:
    """Those that are not installed, and all such that they import."""
    waiting, found = list(start), {}
    while waiting:
        path = _file_of(module := waiting.pop())
        if module and path and path not in found and not str(path).startswith(_LIBRARIES):
            found[path] = module
            with contextlib.suppress(SyntaxError, ValueError, ImportError):  # Compiled code.
                waiting += map(sys.modules.get, _imported(_source(module), module))
    return list(found.values())


def _source(module: ModuleType | None) -> bytes:
    return path.read_bytes() if (path := _file_of(module)) and path.is_file() else b""


def _file_of(module: ModuleType | None) -> Path | None:
    return Path(path) if (path := getattr(module, "__file__", None)) else None


def _imported(source: bytes, module: Any) -> Iterator[str]:
    """The names of what it imports anywhere, and of the packages above those."""
    for node in ast.walk(ast.parse(source)):
        start = ""
        if isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            start = importlib.util.resolve_name(relative, module.__package__) + "."
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            parts = (start + alias.name).split(".")
            yield from (".".join(parts[: end + 1]) for end in range(len(parts)))
