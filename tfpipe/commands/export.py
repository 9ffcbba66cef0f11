"""`tfpipe export`: one SavedModel, from encoded images to merged predictions."""

from typing import Any

import tensorflow as tf

from tfpipe import files
from tfpipe.commands.serving import answer, noise_for, serving_pipeline
from tfpipe.config.commands import ExportOptions
from tfpipe.data import exif
from tfpipe.data.decode import decode_in_graph
from tfpipe.data.pixels import bands_for
from tfpipe.engine.pipeline import Pipeline
from tfpipe.engine.step import plain_step
from tfpipe.engine.warmup import settle_outputs
from tfpipe.errors import InputError
from tfpipe.report.progress import Reporter
from tfpipe.store.output_folder import OutputFolder
from tfpipe.store.run_folder import Note

_GRAPH = "saved_model.pb"


def export(model: Any = None, data: Any = None, **keywords: Any) -> str:
    """Writes a float32 SavedModel from encoded images to merged predictions. Returns its folder.

    `data` is optional, and only names the classes, as it does in `evaluate`.
    """
    options = ExportOptions.of({"model": model, "data": data, **keywords})
    path = options.export.export_dir
    note = Reporter(quiet=options.output.quiet).note
    folder = OutputFolder(path, "export", options.input_files, note)
    folder.check_writable([_GRAPH])
    is_empty = all(name.startswith(".") for name, _ in files.entries(path))
    if not (is_empty or (options.output.overwrite and folder.holds_files())):
        raise InputError(f"{path} is not empty. --overwrite replaces an earlier export there.")
    module = _module(serving_pipeline(options, note), note, ignore_exif=options.data.ignore_exif)
    signatures = {"serving_default": module.serve, "indexed": module.serve_indexed}
    with folder.staging(last=_GRAPH) as stage, files.without_wildcards(str(stage)) as plain:
        tf.saved_model.save(module, plain, signatures)
    folder.remove_earlier()
    return path


def _decoded(content: tf.Tensor) -> tf.Tensor:
    """Fails with the reason on a PNG that `evaluate` would scale, or list as unreadable."""

    def has_shape_in_alpha() -> tf.Tensor:
        alpha = tf.io.decode_png(content, 4)[..., 3]
        return tf.reduce_all(image == image[0, 0]) & tf.reduce_any(alpha != alpha[0, 0])

    header = tf.strings.substr(content, 0, 26)  # It ends with the depth and the type of colour.
    is_deep = tf.strings.regex_full_match(header, r"\CPNG\C{20}\x10\C")
    with tf.control_dependencies([tf.Assert(~is_deep, ["An export reads no 16-bit images."])]):
        image = decode_in_graph(tf.identity(content), ignore_exif=True)
    may_have_alpha = tf.strings.regex_full_match(header, r"\CPNG\C{21}[\x03\x04\x06]")
    is_lost = tf.cond(may_have_alpha, has_shape_in_alpha, lambda: False)
    with tf.control_dependencies([tf.Assert(~is_lost, ["The drawing is only in alpha."])]):
        return tf.identity(image)


def _module(pipeline: Pipeline, note: Note, *, ignore_exif: bool) -> tf.Module:
    if any(one.host_steps for one in pipeline.inputs):
        raise InputError(
            "A view that runs on the host cannot be exported, as jpeg and plain functions do. "
            "Make yours a tf.function."
        )
    for model in (one for one in pipeline.models if not one.runtime.joins_graph):
        raise InputError(
            f"{model.name} runs on {model.runtime.name}, which a SavedModel cannot hold. "
            "tfpipe.Predictor can serve it."
        )
    if any(one.canvas.bit_depth or bands_for(one.canvas.channels) for one in pipeline.models):
        raise InputError(
            "An export reads 8-bit JPEG and PNG, as grey or RGB. tfpipe.Predictor can serve deeper "
            "images, and other numbers of channels."
        )
    step = plain_step(pipeline, "float32")
    settle_outputs(pipeline, noise_for(pipeline), note)

    def paint(content: tf.Tensor) -> tuple[Any, tf.Tensor]:
        image = _decoded(content)
        image = image if ignore_exif else exif.upright(image, content)
        return tuple(one.canvas.paint(image) for one in pipeline.inputs), tf.shape(image)[:2]

    def serve_indexed(images: tf.Tensor, index: tf.Tensor) -> dict[str, tf.Tensor]:
        specs = tuple(tf.TensorSpec(one.canvas.shape, tf.uint8) for one in pipeline.inputs)
        inputs, size = tf.map_fn(paint, images, fn_output_signature=(specs, tf.int32))
        columns = answer(step({"index": index, "inputs": inputs}))
        return columns | pipeline.task.presentation.served(columns | {"size": size})

    encoded = tf.TensorSpec([None], tf.string, "images")
    module = tf.Module()
    module.serve_indexed = tf.function(
        serve_indexed, [encoded, tf.TensorSpec([None], tf.int32, "index")], autograph=False
    )
    module.serve = tf.function(
        lambda images: module.serve_indexed(images, tf.zeros_like(images, tf.int32)),
        [encoded],
        autograph=False,
    )
    # Layers that serve as views bring variables, which a SavedModel must own.
    module.captured = list(module.serve_indexed.get_concrete_function().variables)
    return module
