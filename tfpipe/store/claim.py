"""`run.json`, which says what run has a folder, and the progress that is kept under it."""

import dataclasses
import re

from tfpipe import files
from tfpipe.store import version1
from tfpipe.store.fingerprint import digest_of
from tfpipe.store.results import RESULTS
from tfpipe.views.steps import UNCHECKED

CLAIM = "run.json"
_FORMAT_VERSION = 2  # Of the claim, and of the progress.
_PROGRESS_FOLDER = re.compile(r"[0-9a-f]{16}-\w+-v[0-9]+")
_PROGRESS_FILE = re.compile(
    r"\.?(\w+-)?[0-9a-f]{32}\.(npz|json|unreadable\.json|hello)(\.[0-9a-f]{32}\.draft)?"
    r"|([0-9]+-[0-9]+-[a-z_]+-|seed_[0-9]+_[a-z]+_)[0-9]+\.(npz|json)"  # Version 1's trainings.
)


@dataclasses.dataclass(frozen=True)
class Claim:
    """The content of `run.json`. Progress is of use only to a run with the same claim."""

    fingerprint: str
    command: str | None = None
    precision: str | None = None
    custom_views: str | None = None  # Their `behaviour_digest`.
    strictness: float | None = None  # Of adaptive views.

    @property
    def progress_name(self) -> str:
        settled = self.custom_views, self.strictness
        views = f"_{digest_of(settled)[:16]}" if any(settled) else ""
        return f"{self.fingerprint[:16]}-{self.precision}{views}-v{_FORMAT_VERSION}"

    def why_not_resume(self, earlier: "Claim") -> str | None:
        """Why the progress of the same run, under that claim, is of no use."""
        if earlier.precision != self.precision:
            return f"The progress in {earlier.precision} is not used for {self.precision}."
        if UNCHECKED in str(self.custom_views):
            return (
                "A custom view draws its own random numbers, so the run starts again. "
                "It would resume if it took them from a parameter `rng`."
            )
        if earlier.custom_views != self.custom_views:
            return "A custom view has changed, so the saved progress is not used."
        if earlier != self:
            return "Another shard began with another rule for --adaptive. Run that shard again."
        return None


def write_claim(folder: str, claim: Claim) -> None:
    content = {"format_version": _FORMAT_VERSION, **dataclasses.asdict(claim)}
    files.write_json(files.join(folder, CLAIM), content)


def read_claim(folder: str) -> Claim | None:
    found = files.read_json(files.join(folder, CLAIM))
    if not isinstance(found, dict) or not re.fullmatch(
        "[0-9a-f]{64}", str(found.get("fingerprint"))
    ):
        return None
    version, fields = found.pop("format_version", None), dataclasses.asdict(Claim("")).keys()
    if version == 1 and found.keys() == {"fingerprint", "precision"}:
        results = files.read_json(files.join(folder, RESULTS))
        return Claim(
            **found, command=version1.command_of(results) if isinstance(results, dict) else None
        )
    return Claim(**found) if version == _FORMAT_VERSION and found.keys() == fields else None


def progress_files(folder: str) -> list[str]:
    runs = {run for run, _ in files.entries(files.join(folder, "parts"))}
    if claim := read_claim(folder):  # Some file systems list only the folders that were made.
        runs.add(claim.progress_name)
    return [
        f"parts/{run}/{name}"
        for run in runs
        if _PROGRESS_FOLDER.fullmatch(run)
        for name, is_folder in files.entries(files.join(folder, f"parts/{run}"))
        if _PROGRESS_FILE.fullmatch(name) and not is_folder
    ]
