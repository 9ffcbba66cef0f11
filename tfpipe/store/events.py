"""Metrics by step, as TensorBoard's event files.

`tf.summary.scalar` needs the tensorboard package, and appends to a file outside the store. Each
step here is one immutable file, and TensorBoard reads a folder's files in the order of their names.
"""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfpipe import files
from tfpipe.store.output_folder import OutputFolder

_FORMAT = "brain.Event:2"  # With an older one, a step that goes back would hide the later ones.


class Events:
    def __init__(self, path: str) -> None:
        self._folder = OutputFolder(path, "events")
        self._folder.check_writable([])

    def remove(self, times: Iterable[float]) -> None:
        """The steps that were added with these times. Other runs' stay."""
        self._folder.remove(list(map(_name, times)))

    def add(self, step: int, time: float, values: Mapping[str, float | None]) -> None:
        """Does nothing if the values of that time are there already."""
        name = _name(time)
        if files.exists(self._folder.file(name)):
            return
        event = tf.compat.v1.Event(wall_time=time, step=step)
        for tag, value in values.items():
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        with self._folder.staging() as stage, tf.io.TFRecordWriter(str(stage / name)) as file:
            for one in (tf.compat.v1.Event(wall_time=time, file_version=_FORMAT), event):
                file.write(one.SerializeToString())


def _name(time: float) -> str:
    return f"events.out.tfevents.{time:.6f}.tfpipe"
