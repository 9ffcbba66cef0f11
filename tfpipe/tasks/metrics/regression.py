"""The metrics of one or more numbers an image. With several, each is the mean over them."""

from collections.abc import Iterator

import numpy as np

from tfpipe.tasks.metrics import Metrics
from tfpipe.tasks.pairing import Cells, Pairing
from tfpipe.tasks.samples import Samples
from tfpipe.tasks.task import Rows


class _Metrics(Metrics):
    headline = compared = "mae"
    lower_is_better = True

    def of_samples(self, rows: Rows, samples: Samples) -> Rows:
        error = rows["error"].astype(np.float64)
        squared = samples.mean(error**2)
        label = rows["label"] - rows["label"][0].astype(np.float64)  # Keeps a small variance exact.
        variance = samples.mean(label**2) - samples.mean(label) ** 2
        return {
            "mae": samples.mean(error).mean(1),
            "rmse": np.sqrt(squared).mean(1),
            "r2": (1 - squared / np.where(variance > 0, variance, np.nan)).mean(1),
            "within_tolerance": samples.mean(_is_within(rows, self.options.tolerance)).mean(1),
        }

    def per_image_score(self, rows: Rows) -> np.ndarray:
        return np.asarray(-rows["error"].mean(1, dtype=np.float64))


class _Pairing(Pairing):
    columns = ("label", "prediction", "error")
    class_metric = "mae"

    def from_table(self, cells: Cells) -> tuple[Rows, int]:
        rows = {
            start: np.array(found, np.float32).T
            for start in ("label", "prediction")
            if (found := [column for name, column in cells.items() if name.startswith(start)])
        }
        if "label" in rows:
            rows["error"] = np.abs(rows["prediction"] - rows["label"])
        return rows, rows["prediction"].shape[1]

    def terms(self, rows: Rows) -> Rows:
        within = _is_within(rows, self.options.tolerance)
        shares = within[:, 0] if self.task.outputs == 1 else within.mean(1)
        return {"mae": self.errors(rows), "within_tolerance": shares}

    def class_terms(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        return ((len(error), error) for error in rows["error"].T if self.task.outputs > 1)

    def errors(self, rows: Rows) -> np.ndarray:
        return -self.task.metrics.per_image_score(rows)

    def is_right(self, rows: Rows) -> np.ndarray:
        return np.asarray(_is_within(rows, self.options.tolerance).all(1))

    def in_words(self, rows: Rows, column: str) -> list[str]:
        form = ", ".join(["{:.6g}"] * self.task.outputs)
        return [form.format(*row) for row in rows[column].tolist()]


PARTS = _Metrics, _Pairing


def _is_within(rows: Rows, tolerance: float) -> np.ndarray:
    return rows["error"].astype(np.float64) <= tolerance
