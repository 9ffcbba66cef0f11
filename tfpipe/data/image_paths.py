"""From the paths in a table, however they are spelled and wherever they start, to files."""

import functools
import os
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from tfpipe import files
from tfpipe.data.header import IMAGE_NAME
from tfpipe.data.image_files import MISSING, file_stamps
from tfpipe.data.source import compact
from tfpipe.errors import InputError

_PROBES = 32
_LEVELS_ABOVE = 3


def find_files(root: str, ids: np.ndarray) -> np.ndarray:
    """The files' stamps. Ids that name no file as written are mended in place."""
    stamps = file_stamps(root, ids)
    for mend in (lambda id_: _normal(id_.replace("\\", "/")), _completer(root)):
        missing = np.flatnonzero(stamps == MISSING)
        mended = compact(mend(ids[row]) for row in missing)
        changed = mended != ids[missing]
        ids[missing] = mended
        stamps[missing[changed]] = file_stamps(root, mended[changed])
    return stamps


def folder_above(root: str, ids: np.ndarray) -> str | None:
    """The nearest that the paths start from. A bare name is too weak a sign to leave `root` for."""
    probes = ids[:: -(-len(ids) // _PROBES)]
    probes = probes[np.strings.find(probes, "/") > 0]
    for _ in range(_LEVELS_ABOVE):
        root = os.path.dirname(root)
        if root.endswith(":"):  # Above a bucket.
            break
        if find_files(root, probes.copy()).any():
            return root
    return None


def find_below(root: str, ids: np.ndarray, paths: Iterable[str]) -> np.ndarray:
    """Each id as the one of the `paths` under `root` that ends with it; or as it is, if none."""
    endings = {_loose(_stem(id_)): list[str]() for id_ in ids}
    depths = {ending.count("/") + 1 for ending in endings}
    for path in paths:
        parts = _loose(_stem(path)).split("/")
        for ending in {"/".join(parts[-depth:]) for depth in depths} & endings.keys():
            endings[ending].append(path)

    @functools.cache
    def only_match(id_: str) -> str:
        matches = _fitting(os.path.basename(id_), endings[_loose(_stem(id_))]) or [id_]
        for other in matches[1:]:
            if not _are_copies(files.join(root, matches[0]), files.join(root, other)):
                raise InputError(
                    f"{id_!r} could be {matches[0]} or {other}, under {root}. Name the images' "
                    "folder with --image_dir, or write whole paths."
                )
        return matches[0]

    return compact(map(only_match, ids))


def file_keys(root: str, ids: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    """A number for each id, which is the same for all spellings of its path."""
    is_odd = np.strings.startswith(ids, "/")
    for mark in ("//", "./"):
        is_odd |= np.strings.find(ids, mark) >= 0
    if not is_odd.any():
        return np.fromiter(map(hash, ids), np.int64, len(ids))
    real = functools.lru_cache(4096)(os.path.realpath)  # `link/..` is not the link's folder.

    def key(id_: str, stamp: int) -> int:
        folder, name = os.path.split(files.join(root, id_))
        is_on_disk = stamp != MISSING and not files.is_remote(folder)
        return hash((real(folder) if is_on_disk else _normal(folder), name))

    return np.fromiter(map(key, ids, stamps), np.int64, len(ids))


def _normal(path: str) -> str:
    scheme, mark, rest = path.rpartition("://")
    return scheme + mark + os.path.normpath(rest)


def _are_copies(one: str, other: str) -> bool:
    """Some downloads hold their images twice."""
    size = files.version(one)[:1]
    return size == files.version(other)[:1] and any(size) and files.read(one) == files.read(other)


def _completer(root: str) -> Callable[[str], str]:
    """Finds the files of ids that lack an extension, or differ in case as Windows allows."""

    @functools.cache
    def by_stem(folder: str) -> dict[str, str]:
        """Names that share a stem are joined by slashes: lists would take twice the memory."""
        names: dict[str, str] = {}
        try:
            entries = files.entries(files.join(root, folder))
        except (OSError, ValueError):  # Its files are listed as unreadable.
            return names
        for name, _ in entries:
            stem = _loose(_stem(name))
            names[stem] = f"{names[stem]}/{name}" if stem in names else name
        return names

    @functools.cache
    def real_folder(folder: str) -> str:
        is_top = folder == os.path.dirname(folder)
        return folder if is_top or files.is_folder(files.join(root, folder)) else completed(folder)

    def completed(id_: str) -> str:
        folder, name = os.path.split(id_)
        folder = real_folder(folder)
        matches = _fitting(name, by_stem(folder).get(_loose(_stem(name)), name).split("/"))
        if len(matches) > 1:
            raise InputError(f"{id_!r} could be {' or '.join(matches)}. Write the whole name.")
        return os.path.join(folder, matches[0] if matches else name)

    return completed


def _fitting(name: str, paths: list[str]) -> list[str]:
    """Of files with the name's stem: those with its extension, and if possible its letter case."""
    if (stem := _stem(name)) != name:
        paths = [path for path in paths if _loose(os.path.basename(path)) == _loose(name)]
    return [path for path in paths if _stem(os.path.basename(path)) == stem] or paths


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if IMAGE_NAME.fullmatch(name.rstrip()) else name


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()
