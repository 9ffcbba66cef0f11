"""The one way in which a command writes, replaces and removes files.

Before files get their names, a record of them is written. A file is tfpipe's only while it matches
a record, so one that a user has edited is the user's.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tfpipe import files
from tfpipe.errors import InputError, brief
from tfpipe.store.records import (
    Content,
    content_of,
    hidden_names,
    new_hidden_name,
    read_records,
    write_record,
)

_SET_ASIDE = ".tfpipe-replaced"


class OutputFolder:
    """The files of one `kind`, such as a run's results or a pack, in a folder that may hold others.

    `inputs` lists the files that the command reads. They stay, even if tfpipe wrote them.
    Unless files of this kind `are_edited` by users, one that differs from its record is damaged.
    """

    def __init__(
        self,
        path: str,
        kind: str,
        inputs: Callable[[], Iterable[str]] = tuple,
        note: Callable[[str], None] = lambda text: None,
        *,
        are_edited: bool = True,
    ) -> None:
        self.note = note
        self._are_edited = are_edited
        self._known: dict[str, set[Any]] = {}  # The records, as they were last read.
        self.path = path
        self._kind = kind
        self._list_inputs = inputs
        self._written: dict[str, Content] = {}
        self._own_records: list[str] = []

    def file(self, name: str) -> str:
        return files.join(self.path, name)

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    def holds_files(self) -> bool:
        return any(files.exists(self.file(name)) for name in self._recorded()[0])

    def lacks_any(self, names: Iterable[str]) -> bool:
        """Whether one of these was written, and is gone."""
        return not all(map(files.exists, map(self.file, self._recorded()[0].keys() & names)))

    def check_writable(self, names: Iterable[str], known: Mapping[str, str] = {}) -> None:
        """Refuses now what writing would refuse after the work. `known` has some files' text."""
        texts = {name: text.encode() for name, text in known.items()}
        contents = {name: (len(b), hashlib.sha256(b).hexdigest()) for name, b in texts.items()}
        self._to_write(dict.fromkeys(names) | contents)

    @contextlib.contextmanager
    def staging(self, last: str | None = None) -> Iterator[Path]:
        """An empty local folder. If the block ends well, its files move here, with `last` last."""
        self._to_write({})
        with contextlib.ExitStack() as stack:
            place = self.path
            if files.is_remote(place):
                place = stack.enter_context(tempfile.TemporaryDirectory())
            stage = Path(place, new_hidden_name(self._kind, "draft"))
            stack.callback(shutil.rmtree, stage, ignore_errors=True)
            try:
                stage.mkdir(parents=True)
                yield stage
                self._publish(stage, last)
            except _write_errors() as error:
                reason = getattr(error, "strerror", None) or brief(error)
                name = str(getattr(error, "filename", None) or "").partition(".draft/")[2]
                raise OSError(
                    f"Cannot write {name and f'{name} '}in {self.path}: {reason}"
                ) from error

    def remove_earlier(self, *, first: str | None = None, spare: Collection[str] = ()) -> None:
        """Removes the files of this kind that this object did not write, starting with `first`."""
        self._inherit()
        recorded, records = self._recorded()
        earlier = {
            name: content
            for name in sorted(recorded.keys() - self._written.keys(), key=lambda n: n != first)
            if (content := self._content_if_ours(name, recorded))
        }
        kept = {n: c for n, c in earlier.items() if n in spare or self._is_input(n)}
        for name in earlier:
            if name not in kept:
                files.remove(self.file(name), up_to=self.path)
        if len(records) > 1 or records != self._own_records:
            current = kept | self._written
            self._own_records = [write_record(self.path, self._kind, current)] if current else []
            for name in records:
                with contextlib.suppress(PermissionError):  # Another user's, in a shared folder.
                    files.remove(self.file(name), up_to=self.path)
        self.remove_drafts()

    def remove(self, names: Collection[str]) -> None:
        """Those that are still as they were written, and the records that list nothing else."""
        recorded, records = self._recorded()
        ours = {name for name in names if self._content_if_ours(name, recorded)}
        for name in ours:
            files.remove(self.file(name), up_to=self.path)
        for path in map(self.file, records):
            with contextlib.suppress(TypeError, KeyError):  # Damaged.
                if ours.issuperset(files.read_json(path)["files"]):
                    files.remove(path, up_to=self.path)

    def remove_drafts(self, older_than: float = 0) -> None:
        """Those of a process that was killed while it wrote. Others may be writing young ones."""
        for path in map(self.file, hidden_names(self.path, "draft", self._kind)):
            if not older_than or time.time() - os.path.getmtime(path) > older_than:
                shutil.rmtree(path, ignore_errors=True)

    def _publish(self, stage: Path, last: str | None) -> None:
        names = [path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()]
        with ThreadPoolExecutor(16) as pool:  # Mostly waits for the disk.
            contents = pool.map(_synced, (stage / name for name in names))
            written = self._to_write(dict(zip(names, contents, strict=True)))
        if not self._own_records:
            self._inherit()
        self._own_records.append(write_record(self.path, self._kind, written))
        self._written |= written

        def move(name: str) -> None:
            files.move(str(stage / name), self.file(name))

        with ThreadPoolExecutor(16) as pool:
            each: Any = pool.map if files.is_remote(self.path) else map
            list(each(move, (name for name in written if name != last)))
        if last in written:
            move(last)

    def _inherit(self) -> None:
        """Records what release 0.1.0 wrote, since the files that tell it are about to go.

        That release kept no digests, so an edit may not show, and a copy of each file is set aside.
        A pack's files are named by their content.
        """
        names = [name for name, versions in self._recorded()[0].items() if None in versions]
        if not (
            contents := {name: found for name in names if (found := content_of(self.file(name)))}
        ):
            return
        if self._kind != "pack":
            aside = self.file(f"{_SET_ASIDE}-{uuid.uuid4().hex[:8]}")
            for name in contents:
                files.copy(self.file(name), files.join(aside, name))
            self.note(f"The earlier files are kept in {aside}. Delete it if you edited none.")
        write_record(self.path, self._kind, contents)

    def _to_write(self, contents: Mapping[str, Any]) -> dict[str, Content]:
        """Leaves out a user's file that has this content already, and refuses any other."""
        read_again = functools.cache(lambda: self._recorded()[0])
        has_folder = functools.cache(self._has_folder)
        has_folder("")
        wanted = dict(contents)
        for name, content in contents.items():
            path = self.file(name)
            if not (has_folder(os.path.dirname(name)) and _is_there(path)):
                continue
            is_ours = self._content_if_ours(name, self._known) or self._content_if_ours(
                name, read_again()
            )
            if is_ours and not self._is_input(name):
                continue
            if not content or content_of(path, {content[0]}) != content:
                raise InputError(f"{path} would be replaced, but {self._why(name, self._known)}")
            if not is_ours:
                del wanted[name]
        return wanted

    def _why(self, name: str, recorded: Collection[str]) -> str:
        if self._is_input(name):
            return "it is an input of this command. Choose another place for the output."
        cause = "it was changed since tfpipe wrote it" if name in recorded else "it is not tfpipe's"
        return f"{cause}. Move it, or choose another place for the output."

    def _has_folder(self, relative: str) -> bool:
        """Refuses a file that stands where this folder, or one above it, should be."""
        if files.is_remote(self.path):
            return True
        folder = Path(self.path, relative)
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(
                f"{nearest} is a file or a broken link, and the output needs a folder."
            )
        return nearest == folder

    def _content_if_ours(self, name: str, recorded: Mapping[str, set[Any]]) -> Content | None:
        path, versions = self.file(name), recorded.get(name, set())
        if not versions or os.path.islink(path):
            return None
        if None in versions:
            return content_of(path)
        if not self._are_edited:
            return min(versions) if os.path.isfile(path) else None
        content = content_of(path, {size for size, _ in versions})
        return content if content in versions else None

    def _is_input(self, name: str) -> bool:
        return files.identity(self.file(name)) in self._inputs

    @functools.cached_property
    def _inputs(self) -> set[Any]:
        """Only those that tfpipe may have written matter, and a data set may have millions."""
        ours = {files.identity(self.file(name)) for name in self._recorded()[0]}
        return ours.intersection(map(files.identity, self._list_inputs())) - {None}

    def _recorded(self) -> tuple[dict[str, set[Any]], list[str]]:
        self._known, records = read_records(self.path, self._kind)
        return self._known, records


def _write_errors() -> tuple[type[Exception], ...]:
    """TensorFlow has its own, but a command that does without it must not load it for that."""
    tf = sys.modules.get("tensorflow")
    return (OSError, tf.errors.OpError) if tf else (OSError,)


def _is_there(path: str) -> bool:
    return os.path.islink(path) or files.exists(path)


def _synced(path: Path) -> Content:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        return os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest()
