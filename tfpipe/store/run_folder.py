"""The folder of a command that ends in `results.json`: whose it is, and when it is replaced."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from tfpipe import files
from tfpipe.config.commands import EvaluateOptions
from tfpipe.config.flagfile import as_flagfile
from tfpipe.errors import InputError, brief
from tfpipe.store.claim import CLAIM, Claim, progress_files, read_claim, write_claim
from tfpipe.store.fingerprint import Fingerprint, digest_of
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.records import recorded_files
from tfpipe.store.results import RESULTS
from tfpipe.store.thumbnails import has_thumbnails, page_bytes
from tfpipe.store.view_outputs import SHEET

REPORT = "report.html"
# Hours of training are not given up for another run's results. Only a new one replaces it.
TRAINED_MODEL = "models/best.keras"

_FLAGS = "run.flags"
_PATH_OPTIONS = ("model", "weights", "data", "image_dir", "mask_dir", "class_names")
_MOST_CHECKED = 100  # Of a finished run's files. Each may be a request, and masks are many.

Note = Callable[[str], None]


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._")[-80:] or "model"


@dataclasses.dataclass
class RunFolder:
    """There is no lock. The last job to claim the folder has it, and any other job stops.

    `overwrite` lets this run replace another, and `repeat` replaces its own finished results.
    `options` are stored with the results, and as a flagfile, unless they are None.
    """

    path: str
    claim: Claim
    options: Any = None
    overwrite: bool = False
    repeat: bool = False
    inputs: Callable[[], Iterable[str]] = tuple
    is_default: bool = False
    thumbnails: bool = True

    def __post_init__(self) -> None:
        self._files = OutputFolder(self.path, "results", self.inputs)
        self._kept: dict[str, Any] | None = None  # Results that stay until new ones are whole.

    @property
    def progress(self) -> str:
        return self._files.file(f"parts/{self.claim.progress_name}")

    def settle(
        self, precision: str, custom_views: str | None, strictness: float | None = None
    ) -> None:
        """Completes the claim with what only the warm-up can tell."""
        self.claim = dataclasses.replace(
            self.claim, precision=precision, custom_views=custom_views, strictness=strictness
        )

    def holder(self) -> Claim | None:
        """The run that has the folder. Raises if `run.json` is not tfpipe's."""
        path = self._files.file(CLAIM)
        if claim := read_claim(self.path):
            return claim
        if files.exists(path):
            raise InputError(
                f"{path} would be replaced, but it is damaged or not tfpipe's. Move it, or "
                "choose another place for the output."
            )
        return None

    def finished(self) -> dict[str, Any] | None:
        results = files.read_json(self._files.file(RESULTS))
        is_own = isinstance(results, dict) and results.get("fingerprint") == self.claim.fingerprint
        return results if is_own else None

    def has_work(self, names: Iterable[str], known: Mapping[str, str] = {}) -> bool:
        """False if the results are there already. Raises if the run may not write its files."""
        first = list(itertools.islice(names := iter(names), _MOST_CHECKED))
        if (results := self.finished()) and not (self.repeat or self._is_outdated(results, first)):
            return False
        self._files.check_writable(
            itertools.chain([RESULTS, REPORT, "parts/any/any"], first, names),
            {**known, **self._flagfile()},
        )
        holder = self.holder()
        is_own = holder.fingerprint == self.claim.fingerprint if holder else self.finished()
        if not (is_own or self.overwrite) and (holder or files.exists(self._files.file(RESULTS))):
            raise InputError(
                f"{self.path} holds another run: the model, data, settings or version differ. "
                "Choose another --output_dir, or add --overwrite."
            )
        return True

    def _is_outdated(self, results: dict[str, Any], names: list[str]) -> bool:
        """Its files name the inputs' paths, where others may be by now; or one of them is gone."""
        then, now = results.get("options") or {}, self.options or {}
        has_moved = any(then.get(name) != now.get(name) for name in _PATH_OPTIONS)
        sheets = (self._files.file(name) for name in names if name.endswith(SHEET))
        shows_too_much = not self.thumbnails and (
            has_thumbnails(self._files.file(REPORT)) or any(map(files.exists, sheets))
        )
        return has_moved or shows_too_much or self._files.lacks_any(names)

    def earlier_results(self, note: Note) -> dict[str, Any]:
        note("This run has finished before. --overwrite would run it again.")
        results = self.finished()
        return results if results and self._shards_repeat(results) else self.close()

    def under_way(self) -> Claim | None:
        """The claim under which this run has begun, unless it has ended too."""
        holder, results = self.holder(), self.finished()
        is_own = holder and holder.fingerprint == self.claim.fingerprint
        return holder if is_own and (not results or self._shards_repeat(results)) else None

    def _shards_repeat(self, results: dict[str, Any]) -> bool:
        """Else any progress beside these results is what they were made from."""
        return _repeat_mark(results) in map(os.path.basename, progress_files(self.path))

    def take(self, note: Note, *, as_shard: bool = False) -> None:
        """Goes on from this run's progress, or else removes the earlier run.

        A shard spares what other shards of this run may have made meanwhile.
        """
        holder, claim, results = self.holder(), self.claim, self.finished()
        # A repeat that nobody asked for must not cost the results, if it is stopped.
        self._kept = None if self.overwrite and not as_shard else results
        if as_shard and results:
            # Listed first: what other shards of a repeat add comes after its mark.
            leftovers = progress_files(self.path)
            for name in () if self._shards_repeat(results) else leftovers:
                files.remove(self._files.file(name), up_to=self.path)
        is_own = holder and holder.fingerprint == claim.fingerprint
        is_resumed = is_own and (results == self._kept or bool(self.under_way()))
        if not (is_resumed and holder == claim and results == self._kept):
            self._replace_claim(holder if is_resumed else None, note, as_shard)
        if as_shard and results:
            files.write(files.join(self.progress, _repeat_mark(results)), b"")

    def _replace_claim(self, resumed: Claim | None, note: Note, as_shard: bool) -> None:
        claim = self.claim
        self._files.note = note
        if not self._kept:
            self._files.remove_earlier(first=RESULTS, spare=[TRAINED_MODEL])
        if not (resumed and progress_files(self.path)):
            self._remove_progress(spare=self.progress if as_shard else None)
        elif reason := claim.why_not_resume(resumed):
            note(reason)
        write_claim(self.path, claim)
        if self.is_default:  # So that runs/ is never taken for a class, even once it is emptied.
            with contextlib.suppress(PermissionError):
                files.write(files.join(os.path.dirname(self.path), ".tfpipe-runs"), b"")

    @contextlib.contextmanager
    def unless_outrun(self) -> Iterator[None]:
        """A job with the same work that ends first removes the progress and the drafts."""
        try:
            yield
        except OSError:
            if not self.is_outrun():
                raise

    def is_outrun(self) -> bool:
        return self.finished() not in (None, self._kept)

    def check_still_ours(self) -> None:
        if read_claim(self.path) != self.claim:
            raise InputError(f"Another run has taken over {self.path}.")

    def publish(
        self,
        summary: dict[str, Any],
        write_files: Callable[[Path], None],
        report: Callable[[], str],
        note: Note,
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        """`write_files` fills an empty folder. `finish` may then add the time to `summary`."""
        summary |= {"command": self.claim.command, "fingerprint": self.claim.fingerprint}
        summary |= {} if self.options is None else {"options": self.options}
        with self.unless_outrun(), self._files.staging(last=RESULTS) as stage:
            write_files(stage)
            for name, text in self._flagfile().items():
                (stage / name).write_bytes(text.encode())
            finish()
            try:
                page = page_bytes(report(), thumbnails=self.thumbnails)
            except Exception as error:  # The results are worth more than their pictures.
                note(f"There is no {REPORT}, as drawing it failed: {brief(error)}")
            else:
                (stage / REPORT).write_bytes(page)
            finish()
            (stage / RESULTS).write_bytes(files.as_json(summary).encode())
            self.check_still_ours()
        if self._kept and self._files.has_written:
            self._files.remove_earlier(spare=[TRAINED_MODEL])
        # Files that were written while another run took over may be of both.
        if read_claim(self.path) != self.claim and self.finished():
            files.remove(self._files.file(RESULTS), up_to=self.path)
        self.check_still_ours()

    def check_published(self) -> None:
        """The results that a repeat kept must not pass for its own."""
        if not (self._files.has_written or self.is_outrun()):
            self._raise_lost()

    def _raise_lost(self) -> NoReturn:
        self.check_still_ours()
        raise InputError(f"Progress went missing from {self.path}. Run the same command again.")

    def close(self) -> dict[str, Any]:
        """The finished run's results. Its progress has no more use."""
        if not (results := self.finished()):
            self._raise_lost()
        self._remove_progress()
        self._files.remove_drafts()
        return results

    def _flagfile(self) -> dict[str, str]:
        if self.options is None:
            return {}
        text, path = as_flagfile(self.options), self._files.file(_FLAGS)
        # One that says the same in another order stays as it is, since it may be this run's input.
        with contextlib.suppress(OSError, ValueError):
            if sorted((found := files.read(path).decode()).split("\n")) == sorted(text.split("\n")):
                text = found
        return {_FLAGS: text}

    def _remove_progress(self, spare: str | None = None) -> None:
        for path in map(self._files.file, progress_files(self.path)):
            if os.path.dirname(path) != spare:
                files.remove(path, up_to=self.path)


def open_run_folder(
    options: EvaluateOptions,
    command: str,
    fingerprint: Fingerprint,
    *,
    name: str,
    repeat: bool,
    inputs: Callable[[], Iterable[str]],
) -> RunFolder:
    """Changes nothing yet. `name` starts the default folder's; `inputs` lists the data's files."""
    default = f"runs/{safe_name(name)}-{fingerprint.digest[:10]}"
    return RunFolder(
        options.output.output_dir or files.absolute(default),
        Claim(fingerprint.digest, command),
        options.recorded(),
        options.output.overwrite,
        repeat or not fingerprint.is_repeatable,
        lambda: itertools.chain(options.input_files(), inputs()),
        is_default=not options.output.output_dir,
        thumbnails=options.output.thumbnails,
    )


def own_files(folder: str, names: Iterable[str]) -> set[str]:
    """The files under a folder that tfpipe wrote, which are no data. `names` is its listing."""
    marks = (".tfpipe-", CLAIM, "pack.json", "saved_model.pb")
    if not (marked := [name for name in names if name.startswith(marks)]):
        return set()
    of_a_run = [CLAIM, *progress_files(folder)] if read_claim(folder) else []
    return recorded_files(folder).union(of_a_run, (name for name in marked if name[0] == "."))


def _repeat_mark(results: dict[str, Any]) -> str:
    return f"repeat-{digest_of(results)[:32]}.json"
