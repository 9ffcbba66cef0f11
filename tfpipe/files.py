"""Files on a local disk, or on any file system that `tf.io.gfile` knows.

Local paths skip `gfile`: it is several times slower to list and has no change times.
"""

import contextlib
import glob as local_glob
import io
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, Any

from tfpipe import remote
from tfpipe.errors import InputError, check_utf8

REQUESTS_IN_FLIGHT = remote.REQUESTS_IN_FLIGHT


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return check_utf8(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def join(folder: str, path: str) -> str:
    return path if is_remote(path) else os.path.join(folder, path)


def exists(path: str) -> bool:
    return remote.exists(path) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return remote.is_folder(path) if is_remote(path) else os.path.isdir(path)


def glob(pattern: str) -> list[str]:
    """The part of the path that exists stands for itself, whatever brackets its name has."""
    if exists(pattern):
        return [pattern]
    if is_remote(pattern):
        return remote.glob(pattern)
    folder = os.path.dirname(pattern)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return sorted(local_glob.glob(local_glob.escape(folder) + pattern[len(folder) :]))


def entries(folder: str) -> list[tuple[str, bool]]:
    """Each name in the folder, sorted, and whether it is a folder. Empty if it is missing."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(folder):
            return remote.entries(folder)
        with os.scandir(folder) as found:
            return sorted(
                (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
                for entry in found
            )
    return []


def size(path: str) -> int:
    return remote.size(path) if is_remote(path) else os.path.getsize(path)


def version(path: str) -> tuple[int, ...]:
    """Numbers that change whenever the file does; none if it is missing."""
    try:
        if is_remote(path):
            return remote.version(path)
        local = os.stat(path)
    except (OSError, ValueError):
        return ()
    # The change time catches an edit that restored the modification time, as `cp -p` does.
    return local.st_size, local.st_mtime_ns, local.st_ctime_ns


def identity(path: str) -> Any:
    """The same for every name of one file, through links too. None if it is missing."""
    if is_remote(path):
        scheme, _, rest = path.partition("://")
        return scheme, os.path.normpath(rest)
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def read(path: str) -> bytes:
    if is_remote(path):
        return remote.read(path)
    with open(path, "rb") as local:
        return local.read()


def chunks(path: str) -> Iterator[bytes]:
    """For a file that may not fit in memory."""
    with reading_in_parts(path) as file:
        while chunk := file.read(2**24):
            yield chunk


def reading(path: str) -> IO[bytes]:
    return io.BytesIO(read(path)) if is_remote(path) else open(path, "rb")


def reading_in_parts(path: str) -> IO[bytes]:
    """For a file that may not fit in memory, and is read here and there."""
    return io.BufferedReader(remote.Reader(path), 2**20) if is_remote(path) else open(path, "rb")


@contextlib.contextmanager
def reading_text(path: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(reading(path), encoding="utf-8-sig", newline="") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no file {path}.") from None
    except PermissionError:
        raise InputError(f"You have no permission to read {path}.") from None


@contextlib.contextmanager
def as_local(path: str) -> Iterator[str]:
    """A local path with the file's or folder's content, for libraries that need one."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, os.path.basename(path.rstrip("/")))
        remote.download(path, copy, is_folder(path))
        yield copy


@contextlib.contextmanager
def without_wildcards(folder: str) -> Iterator[str]:
    """Another name for a local folder such as `run [1]`, which TensorFlow would take for a glob."""
    if is_remote(folder) or local_glob.escape(folder) == folder:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.symlink(absolute(folder), link := os.path.join(scratch, "folder"))
        yield link


def read_json(path: str) -> Any:
    """None if the file is missing, or holds no JSON, as when it was cut short."""
    try:
        return json.loads(read(path))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return None


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all. A remote one that was closed early would appear cut."""
    folder, name = os.path.split(path)
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as whole:
            yield whole
            whole.flush()
            remote.upload(whole.name, path)
        return
    os.makedirs(folder or ".", exist_ok=True)
    draft = os.path.join(folder, f".{name[:100]}.{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "wb") as local:
            yield local
            local.flush()
            os.fsync(local.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)


def write(path: str, content: bytes | str) -> None:
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(path: str, value: Any) -> None:
    write(path, as_json(value))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def copy(path: str, target: str) -> None:
    """As a second name for the same bytes, where the file system has those."""
    if not is_remote(path):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with contextlib.suppress(OSError):
            return os.link(path, target)
    with writing(target) as file:
        file.writelines(chunks(path))


def move(local: str, path: str) -> None:
    """Puts a whole local file in its place."""
    if is_remote(path):
        return remote.upload(local, path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(OSError):  # As from another file system.
        return os.replace(local, path)
    with writing(path) as file:
        file.writelines(chunks(local))


def remove(path: str, *, up_to: str) -> None:
    """Removes one file, if it is there, and the folders below `up_to` that this leaves empty."""
    if is_remote(path):
        return remote.remove(path)
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    with contextlib.suppress(OSError):
        while (path := os.path.dirname(path)).startswith(os.path.join(up_to, "")):
            os.rmdir(path)
