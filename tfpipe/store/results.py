"""A finished run, as Python sees it."""

import dataclasses
import os
from typing import Any, Self

from tfpipe import files
from tfpipe.errors import InputError
from tfpipe.store.notebook import as_html

FORMAT_VERSION = 1
RESULTS = "results.json"


@dataclasses.dataclass(frozen=True)
class Results:
    """The entries of `results.json`, as attributes or by key, and the folder with the files."""

    output_dir: str
    summary: dict[str, Any] = dataclasses.field(repr=False)

    @classmethod
    def load(cls, output_dir: str | os.PathLike[str]) -> Self:
        folder = files.absolute(os.fspath(output_dir))
        summary = files.read_json(files.join(folder, RESULTS))
        if not isinstance(summary, dict) or "format_version" not in summary:
            raise InputError(f"{folder} holds no finished run.")
        if summary["format_version"] > FORMAT_VERSION:
            raise InputError(f"A newer tfpipe wrote {folder}. Upgrade to read it.")
        return cls(folder, summary)

    @property
    def predictions(self) -> dict[str, Any]:
        """The columns of `predictions.csv` as arrays, which `pandas.DataFrame` takes."""
        return self._arrays().predictions(self.output_dir, self.summary)

    @property
    def outputs(self) -> dict[str, Any]:
        """Each view's probabilities or values, [images, outputs]. It needs `save_outputs`."""
        return self._arrays().outputs(self.output_dir, self.summary)

    def _arrays(self) -> Any:
        from tfpipe.store import run_arrays  # Late, so that importing tfpipe loads no NumPy.

        self.check_not_replaced()
        return run_arrays

    def check_not_replaced(self) -> None:
        if self.load(self.output_dir).summary.get("fingerprint") != self.summary.get("fingerprint"):
            raise InputError(f"Another run has replaced the one in {self.output_dir}.")

    def _repr_html_(self) -> str:
        return as_html(self.output_dir, self.summary)

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["summary"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return f"Results({self.output_dir!r}, metrics={self.summary.get('metrics')})"
