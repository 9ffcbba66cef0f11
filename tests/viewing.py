"""Renders policies on plain arrays."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfpipe.data.canvas import Canvas
from tfpipe.data.host_views import HostViews
from tfpipe.engine.prepared_model import input_for
from tfpipe.views import render
from tfpipe.views.draws import Draws
from tfpipe.views.geometry import Frame
from tfpipe.views.policy import parse_policy


def viewed(policy, images, *, window=None, index=None, seed=0, jit=True):
    """[views, images, height, width, channels]."""
    frame = Frame(images.shape[1:3], window or images.shape[1:3])
    steps = [view.placed() for view in parse_policy(policy).views]

    @tf.function(jit_compile=jit, autograph=False)
    def run(canvases, index):
        return tf.stack(render.render(canvases, steps, frame, Draws(seed, index)))

    return run(images, np.asarray(index or range(len(images)), np.int32)).numpy()


def host_views(policy, shape, *, seed=0, functions=None, **changes):
    canvas = Canvas(shape[:2], shape[2], None, 1.0, "bilinear", False, None)
    canvas = dataclasses.replace(canvas, **changes)
    inputs = [input_for(view, canvas) for view in parse_policy(policy, functions=functions).views]
    return HostViews(inputs, seed, _reraise)


def _reraise(function, index, error):
    raise error


def on_host(policy, image, index=0, **functions):
    """Each view of one image, up to its last step on the host."""
    views = host_views(policy, image.shape, functions=functions)
    return [one[0] for one in views(np.int32([index]), [image[None]])]
