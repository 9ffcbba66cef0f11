"""One stage of tfpipe alone, as the command line runs it."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import job, report, steady_rate

from tfpipe.cli.process import start_tensorflow

task = job()
stage = task.pop("stage")
start_tensorflow(one_thread_a_step=True)

import tensorflow as tf  # noqa: E402

from tfpipe.config.commands import EvaluateOptions  # noqa: E402
from tfpipe.engine.devices import Devices  # noqa: E402
from tfpipe.engine.plan import make_plan  # noqa: E402
from tfpipe.engine.viewer import Viewer  # noqa: E402
from tfpipe.store.cache import Cache  # noqa: E402

devices = Devices("CPU")
plan = make_plan(EvaluateOptions.of(task), labelled=False)
prepared, views = plan.pipeline.models[0], plan.pipeline.policy.views
size = devices.best_batch_size(plan.pipeline.view_pixels, len(views))


def on_every_core(call, count):
    call()
    with ThreadPoolExecutor(devices.streams) as pool:
        return sum(pool.map(lambda _: steady_rate(call, count, 4), range(devices.streams)))


def warp():
    batch = tf.nest.map_structure(tf.constant, next(plan.batches(plan.feed(), plan.indices, size)))
    viewer = Viewer(plan.pipeline.inputs, 0, jit=True)
    arguments = (batch, views, prepared.canvas, prepared.normalization)
    return on_every_core(lambda: viewer(*arguments), size * len(views))


def decode(cache=None):
    feed, indices = plan.feed(cache), np.arange(len(plan.source))
    return steady_rate(lambda: sum(1 for _ in feed.batches(indices, 32)), len(indices))


def cached():
    with tempfile.TemporaryDirectory() as folder:
        return decode(Cache(folder, 50, lambda note: None))


report(rate={f.__name__: f for f in (warp, decode, cached)}[stage]())
