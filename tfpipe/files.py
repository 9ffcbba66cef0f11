"""Files on a local disk, or on any file system that `tf.io.gfile` knows.

Local paths skip `gfile`: it is several times slower to list and has no change times.
"""

import contextlib
import glob as local_glob
import io
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from tfpipe.errors import InputError, check_utf8

# To a remote file system, where each is mostly a wait.
REQUESTS_IN_FLIGHT = 64
_FILE_NAME = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?|gif|avif|json|npz|csv|txt|tfrecord)$", re.I)


def is_remote(path: str) -> bool:
    return "://" in path


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def absolute(path: str) -> str:
    return check_utf8(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def join(folder: str, path: str) -> str:
    return path if is_remote(path) else os.path.join(folder, path)


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with _as_os_errors():
        return bool(_gfile().exists(path))


def is_folder(path: str) -> bool:
    return bool(_gfile().isdir(path)) if is_remote(path) else os.path.isdir(path)


def glob(pattern: str) -> list[str]:
    """The part of the path that exists stands for itself, whatever brackets its name has."""
    if exists(pattern):
        return [pattern]
    if is_remote(pattern):
        with _as_os_errors():
            return sorted(_gfile().glob(pattern))
    folder = os.path.dirname(pattern)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return sorted(local_glob.glob(local_glob.escape(folder) + pattern[len(folder) :]))


def entries(folder: str) -> list[tuple[str, bool]]:
    """Each name in the folder, sorted, and whether it is a folder. Empty if it is missing."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(folder):
            return _remote_entries(folder)
        with os.scandir(folder) as found:
            return sorted(
                (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
                for entry in found
            )
    return []


def _remote_entries(folder: str) -> list[tuple[str, bool]]:
    """Google Cloud Storage ends a folder's name with a slash. Elsewhere, one may have to ask."""
    with _as_os_errors():
        listed = [name for name in _gfile().listdir(folder) if name.strip("/")]
    kinds = {name.strip("/"): name.endswith("/") for name in sorted(listed)}
    if not (folder.startswith("gs://") or any(kinds.values())):
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            # Beside a folder, a name like a file's may be one too.
            for like_a_file in (False, True):
                names = [name for name in kinds if bool(_FILE_NAME.search(name)) == like_a_file]
                kinds |= zip(
                    names, pool.map(is_folder, (join(folder, n) for n in names)), strict=True
                )
                if not any(kinds.values()):
                    break
    return sorted(kinds.items())


def size(path: str) -> int:
    if not is_remote(path):
        return os.path.getsize(path)
    with _as_os_errors():
        return int(_gfile().stat(path).length)


def version(path: str) -> tuple[int, ...]:
    """Numbers that change whenever the file does; none if it is missing."""
    try:
        if is_remote(path):
            with _as_os_errors():
                remote = _gfile().stat(path)
            # Some keep no times, so only the content tells.
            return remote.length, remote.mtime_nsec, remote.mtime_nsec or zlib.crc32(read(path))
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
    if not is_remote(path):
        with open(path, "rb") as local:
            return local.read()
    with _as_os_errors(), _gfile().GFile(path, "rb") as remote:
        return bytes(remote.read())


def chunks(path: str) -> Iterator[bytes]:
    """For a file that may not fit in memory."""
    with contextlib.ExitStack() as stack:
        if is_remote(path):
            stack.enter_context(_as_os_errors())
        file = stack.enter_context((_gfile().GFile if is_remote(path) else open)(path, "rb"))
        while chunk := file.read(2**24):
            yield chunk


def reading(path: str) -> IO[bytes]:
    return io.BytesIO(read(path)) if is_remote(path) else open(path, "rb")


def reading_in_parts(path: str) -> IO[bytes]:
    """For a file that may not fit in memory, and is read here and there."""
    return io.BufferedReader(_RemoteFile(path), 2**20) if is_remote(path) else open(path, "rb")


class _RemoteFile(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._file, self._size, self._position = _gfile().GFile(path, "rb"), size(path), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self._size)[whence] + offset) < 0:
            raise OSError("A place before the file's start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with _as_os_errors():
            self._file.seek(self._position)
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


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
        _download(
            path, copy := os.path.join(folder, os.path.basename(path.rstrip("/"))), is_folder(path)
        )
        yield copy


def _download(path: str, local: str, is_a_folder: bool) -> None:
    if not is_a_folder:
        with _as_os_errors():
            return _gfile().copy(path, local)
    os.mkdir(local)
    for name, is_inner in entries(path):
        _download(join(path, name), os.path.join(local, name), is_inner)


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
            _upload(whole.name, path)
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


def _upload(local: str, path: str) -> None:
    """An object store needs no folders, and refuses them to a role that only has objects."""
    try:
        with _as_os_errors():
            _gfile().copy(local, path, overwrite=True)
    except FileNotFoundError:
        with _as_os_errors():
            _gfile().makedirs(os.path.dirname(path))
            _gfile().copy(local, path, overwrite=True)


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
        for chunk in chunks(path):
            file.write(chunk)


def move(local: str, path: str) -> None:
    """Puts a whole local file in its place."""
    if is_remote(path):
        return _upload(local, path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(OSError):  # As from another file system.
        return os.replace(local, path)
    with open(local, "rb") as source, writing(path) as target:
        shutil.copyfileobj(source, target, 2**24)


def remove(path: str, *, up_to: str) -> None:
    """Removes one file, if it is there, and the folders below `up_to` that this leaves empty."""
    if is_remote(path):
        with contextlib.suppress(FileNotFoundError), _as_os_errors():
            _gfile().remove(path)
        return
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    with contextlib.suppress(OSError):
        while (path := os.path.dirname(path)).startswith(os.path.join(up_to, "")):
            os.rmdir(path)
