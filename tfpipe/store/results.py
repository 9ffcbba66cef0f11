"""A finished run, as Python sees it."""

import dataclasses
import os
from typing import Any, Self

import numpy as np

from tfpipe import files
from tfpipe.config.tasks import TASKS, ProbabilityOptions
from tfpipe.errors import InputError
from tfpipe.store.notebook import as_html
from tfpipe.store.tables import read_table
from tfpipe.store.view_outputs import open_outputs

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
    def predictions(self) -> dict[str, np.ndarray]:
        """The columns of `predictions.csv`, as `pandas.DataFrame` takes them."""
        self._check_is_current()
        if not files.exists(path := files.join(self.output_dir, "predictions.csv")):
            raise InputError(f"{self.output_dir} has no predictions.csv.")
        return read_table(path, self.summary.get("class_names") or ())

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        """Each view's probabilities or values, [images, outputs]. It needs `save_outputs`."""
        self._check_is_current()
        with open_outputs(self._folder_of_outputs()) as saved:
            values = saved.values[..., 1] if saved.values.ndim == 4 else saved.values
            are_logs = issubclass(TASKS[saved.header["task"]], ProbabilityOptions)
            return {
                view: np.exp(np.asarray(values[:, at])) if are_logs else np.array(values[:, at])
                for at, view in enumerate(saved.header["views"])
            }

    def _folder_of_outputs(self) -> str:
        """Of several models, that of the one that these results describe."""
        models = files.join(self.output_dir, "models")
        for folder in (files.join(models, name) for name, _ in files.entries(models)):
            run = (files.read_json(files.join(folder, "outputs/outputs.json")) or {}).get("run", {})
            if all(run.get(key) == self.summary.get(key) for key in ("model", "fingerprint")):
                return folder
        return self.output_dir

    def _check_is_current(self) -> None:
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
