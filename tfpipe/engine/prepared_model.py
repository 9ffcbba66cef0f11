"""One model of a run, with the preprocessing that it needs."""

import dataclasses
import functools
from typing import Any

from tfpipe.config.layers import ModelOptions
from tfpipe.config.preprocessing import RAW, PreprocessingOptions
from tfpipe.data.canvas import Canvas
from tfpipe.data.host_views import Input
from tfpipe.data.source import Source
from tfpipe.data.survey import Survey, survey
from tfpipe.engine.depth_choice import check_raw, depth_for, note_on, scaled_depth
from tfpipe.errors import InputError
from tfpipe.models.conversion import CONVERTERS
from tfpipe.models.model import Model
from tfpipe.models.preprocessing import Normalization, normalization
from tfpipe.models.runtime import Runtime, ShapeError
from tfpipe.models.runtimes import RUNTIMES
from tfpipe.views import render
from tfpipe.views.policy import Policy
from tfpipe.views.steps import View

_RESIZING = {"crop": ("bicubic", True), "stretch": ("bilinear", False), None: ("bilinear", False)}


@dataclasses.dataclass
class PreparedModel:
    name: str
    runtime: Runtime
    canvas: Canvas
    normalization: Normalization
    # Logits or probabilities. None until real outputs show which, and for outputs that are neither.
    outputs: str | None
    asked_runtime: str = "auto"

    @functools.cached_property
    def digest(self) -> str:
        return self.runtime.digest()

    @property
    def are_outputs_evident(self) -> bool:
        """Anything may be logits, but only some values are probabilities."""
        return self.outputs is not None and self.outputs in (
            "logits",
            self.runtime.evident_outputs(),
        )

    def describe(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.canvas),
            "canvas_size": self.canvas.frame.canvas,
            "normalize": self.normalization.name,
            "channel_order": "bgr" if self.normalization.bgr else "rgb",
            "outputs": self.outputs,
        }

    def for_images(self, found: Survey, policy: Policy) -> "PreparedModel":
        """With the depth that suits them, unless it has one."""
        depth = self.canvas.bit_depth or depth_for(found, self.runtime, self.normalization)
        if depth == RAW:
            check_raw(self.normalization, policy)
        return dataclasses.replace(self, canvas=dataclasses.replace(self.canvas, bit_depth=depth))


def input_for(view: View, canvas: Canvas) -> Input:
    sized = dataclasses.replace(canvas, input_size=view.input_size(canvas.input_size))
    return Input(sized, render.split(view)[0])


def prepare_model(
    model: Model,
    options: ModelOptions,
    preprocessing: PreprocessingOptions,
    policy: Policy,
    source: Source | None,
) -> PreparedModel:
    if options.runtime not in (
        "auto",
        model.runtime,
        *["openvino"] * (model.runtime in CONVERTERS),
    ):
        raise InputError(
            f"--runtime={options.runtime} cannot run {model.name}, which is for {model.runtime}. "
            "--runtime=auto gives each model its own."
        )
    faults = []
    for one in _with_channels(model, source):
        try:
            return _prepared(one, options, preprocessing, policy, source)
        except ShapeError as fault:
            faults.append(fault)
    raise faults[0]


def _with_channels(model: Model, source: Source | None) -> list[Model]:
    """A model that does not say how many it takes is tried with the data's, then RGB, then grey."""
    axis = 1 if model.channels_first else 3
    if len(model.shape) != 4 or model.shape[axis]:
        return [model]
    own = None if source is None or source.is_encoded else source.image_spec.shape[-1]
    bands = survey(source).bands  # Up to four, they may be a picture's with alpha.
    tried = [own or (bands if bands > 4 else 3), 3, 1, bands]
    counts = [model.preset["channels"]] if "channels" in model.preset else tried
    shapes = ((*model.shape[:axis], count, *model.shape[axis + 1 :]) for count in counts)
    return [dataclasses.replace(model, shape=shape) for shape in dict.fromkeys(shapes)]


def _prepared(
    model: Model,
    options: ModelOptions,
    preprocessing: PreprocessingOptions,
    policy: Policy,
    source: Source | None,
) -> PreparedModel:
    canvas = build_canvas(preprocessing, policy, model, source)
    from_files = source is None or source.is_encoded
    # Opaque alpha would pass for a fourth band, such as infrared.
    if from_files and source is not None and canvas.channels == 4 and survey(source).bands < 4:
        raise InputError(
            f"{model.name} takes 4 channels, but image files such as {source.name_of(0)} have "
            "fewer. Give it RGBA images, or TIFF files of four bands."
        )
    sizes = dict.fromkeys(view.input_size(canvas.input_size) for view in policy.views)
    if any(model.image_shape[:2]) and (other := set(sizes) - {canvas.input_size}):
        raise InputError(f"{model.name} takes a fixed size, so it cannot run at {other.pop()}.")
    runtime = RUNTIMES[model.runtime](model, list(sizes), options.output_name)
    outputs = runtime.evident_outputs()
    if options.outputs != "auto":
        if outputs == "probabilities" != options.outputs:
            raise InputError(f"{model.name} ends in a softmax or sigmoid: drop --outputs=logits.")
        outputs = options.outputs
    scale = _normalization(runtime, preprocessing.normalize, from_files)
    scale = _in_order(scale, preprocessing.channel_order, model)
    prepared = PreparedModel(model.name, runtime, canvas, scale, outputs, options.runtime)
    prepared = prepared.for_images(survey(source), policy)
    if (
        source is not None
        and not canvas.bit_depth
        and (note := note_on(prepared.canvas.bit_depth, scale))
    ):
        source.notes += [note] * (note not in source.notes)
    return prepared


def _in_order(found: Normalization, order: str | None, model: Model) -> Normalization:
    if order == "rgb" and found.bgr:
        raise InputError(f"--normalize={found.name} gives BGR, so drop --channel_order=rgb.")
    if order == "bgr" and (channels := model.image_shape[2]) not in (3, 4):
        raise InputError(f"{model.name} takes {channels} channel(s), so it has no --channel_order.")
    return dataclasses.replace(found, bgr=True) if order == "bgr" else found


def build_canvas(
    options: PreprocessingOptions, policy: Policy, model: Model | None, source: Source | None
) -> Canvas:
    """The options come first, then a preset's own, then what goes with the way of resizing."""
    preset = model.preset if model else {}
    height, width, channels = model.image_shape if model else (None, None, 3)
    asked: Any = options.image_size or preset.get("image_size") or (height, width)
    if None in asked and source is not None and not options.resize:
        asked = tuple(source.image_spec.shape[:2])
    size = (asked[0], asked[-1])
    if None in size:
        raise InputError("The model does not fix its input size. Give it as --image_size.")
    if (height or size[0], width or size[1]) != size:
        raise InputError(f"--image_size is {size}, but the model takes {height}x{width}.")
    resize = options.resize or preset.get("resize")
    own = preset if resize == preset.get("resize") else {}
    interpolation, antialias = (
        (own["interpolation"], own["antialias"]) if "resize" in own else _RESIZING[resize]
    )
    pre_crop = options.pre_crop or own.get("pre_crop")
    canvas = Canvas(
        input_size=size,
        channels=channels,
        resize=resize,
        crop_fraction=options.crop_fraction or preset.get("crop_fraction", 1.0),
        interpolation=options.interpolation or interpolation,
        antialias=antialias if options.antialias is None else options.antialias,
        pre_crop=(pre_crop[0], pre_crop[-1]) if pre_crop else None,
        rounds_down=own.get("rounds_down", False),
        border=own.get("border", (0,)),
        bit_depth=options.bit_depth or (None if model else scaled_depth(survey(source))),
    )
    if not any(canvas.frame.margin) and any(p.step.name == "crop" for p in policy.steps):
        raise InputError(
            "Crops need a margin, and the canvas has none. Add one, such as --crop_fraction=0.875."
        )
    return canvas


def _normalization(runtime: Runtime, asked: Any, from_files: bool) -> Normalization:
    model, own = runtime.model, runtime.own_scaling()
    given = asked or model.preset.get("normalize")
    takes_pixels = own is not None or model.dtype.is_integer
    # Arrays for a live model are taken as `model.predict` would take them.
    if given is None and not (model.dtype.is_integer or (model.is_live and not from_files)):
        hint = " It rescales them itself, so it is probably none." if takes_pixels else ""
        raise InputError(
            f"Say which pixel scale {model.name} expects: --normalize=none (0-255, or deeper "
            "values as stored), unit, signed, imagenet, caffe or MEAN/DEVIATION. A wrong guess "
            f"would give a wrong score.{hint}"
        )
    found = normalization(given or "none")
    if (takes_pixels and found.divides) or (own and found.bgr):
        raise InputError(
            f"{model.name} takes pixels from 0 to 255 and scales them itself, so "
            f"--normalize={found.name} would do that twice. Use --normalize=none."
        )
    if len(found.scale) not in (1, model.image_shape[2]):
        raise InputError(
            f"--normalize={found.name} is for {len(found.scale)} channels, "
            f"but {model.name} takes {model.image_shape[2]}."
        )
    if model.input_range:
        (low, high), (least, most) = model.input_range, found.extent
        if not 1 / 8 < (most - least) / (high - low) < 3 or least < low - (high - low) / 3:
            raise InputError(
                f"{model.name} is quantised for values from {low:.3g} to {high:.3g}, but "
                f"--normalize={found.name} gives {least:.3g} to {most:.3g}. Give the scale of "
                "the model that it was made from."
            )
    return found
