"""Tiny random hub models, against timm and Transformers themselves."""

import hashlib
import http.server
import json
import os
import sys
import threading
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

import tfpipe
from tfpipe.config import flagfile
from tfpipe.config.tasks import TaskOptions
from tfpipe.data import imagenet
from tfpipe.data.canvas import Canvas
from tfpipe.data.source import Column
from tfpipe.errors import InputError
from tfpipe.models import hub
from tfpipe.models.hub import image_processors, timm_models
from tfpipe.models.hub.repository import open_repository
from tfpipe.tasks.task import make_task, shared_task

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")

NAMES = ["dog", "cat", "bird"]
BATCH = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
NOISE = np.random.default_rng(0).integers(40, 216, (14, 14, 3), np.uint8)
PHOTOS = [
    Image.fromarray(NOISE).resize(size, Image.Resampling.BICUBIC)
    for size in [(91, 50), (47, 80), (75, 52), (43, 41), (53, 100)]
]
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"intermediate_size": 16, "image_size": 32, "initializer_range": 0.3}
SWIN = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 32}
RESNET = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
SYNSETS = timm.data.ImageNetInfo().label_names()
WORDS = timm.data.ImageNetInfo().label_descriptions()


def change(path, **settings):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | settings))


def save_timm(architecture="test_resnet", config=None, **arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **{"num_classes": 3} | arguments)
    # Untrained statistics would let the image fade out before the head.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    with torch.no_grad():
        model(torch.randn(8, arguments.get("in_chans", 3), 64, 64))
    save_for_hf(model.eval(), "model", config, arguments, safe_serialization=True)
    return model


def save_transformers(kind="ViTForImageClassification", settings=VIT, folder="model"):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**{"id2label": dict(enumerate(NAMES))} | settings)).eval()
    model.save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 32}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return model


def opened(text="model", prefers_torch=False):
    return hub.open_hub_model(str(text), prefers_torch=prefers_torch)


def assert_same_logits(found, expected, is_keras, batch=BATCH):
    assert isinstance(found.network, keras.Model) == is_keras
    with torch.no_grad():
        if is_keras:
            logits = tf.function(found.network)(batch.permute(0, 2, 3, 1).numpy())
        else:
            logits = torch.jit.trace(found.network, batch, check_trace=False)(batch)
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-3 * expected.std().item())


def assert_same_pixels(preset, transform, photos=PHOTOS):
    plain = {"resize": None, "crop_fraction": 1.0, "interpolation": "bilinear", "antialias": True}
    settings = plain | {"channels": 3, "pre_crop": None} | preset
    normalize = settings.pop("normalize")
    canvas = Canvas(settings.pop("image_size"), **settings)
    (top, left), (height, width) = canvas.frame.corner, canvas.input_size
    for photo in photos:
        window = canvas.paint(tf.constant(np.array(photo)))[top : top + height, left : left + width]
        expected = transform(photo.convert("L") if canvas.channels == 1 else photo)
        error = normalize(tf.cast(window, tf.float32)) - expected.permute(1, 2, 0).numpy()
        assert np.abs(error / normalize.scale).max() < 2.1  # Grey levels.


@pytest.mark.parametrize(
    ("architecture", "arguments", "is_keras"),
    [
        ("resnet18", {}, True),
        ("mobilenetv3_small_050", {}, True),
        ("mobilenetv3_small_050", {"global_pool": "max"}, False),
        ("mobilenetv2_035", {}, False),
    ],
)
def test_a_timm_model_gives_timms_logits(architecture, arguments, is_keras, capfd):
    model = save_timm(architecture, **arguments)
    assert_same_logits(opened(), model(BATCH), is_keras)
    assert not capfd.readouterr().out


def test_a_densenet_is_padded_as_in_timm():
    import keras_hub

    wrong = keras_hub.models.DenseNetBackbone([1])
    stem = torch.nn.functional.conv2d(
        BATCH,
        torch.tensor(wrong.get_layer("conv1_conv").kernel.numpy()).permute(3, 2, 0, 1),
        None,
        2,
        3,
    )
    expected = torch.nn.functional.max_pool2d(stem.relu(), 3, 2, 1).permute(0, 2, 3, 1)
    mended = timm_models._with_even_padding(wrong)
    pooled = keras.Model(
        mended.input, mended.get_layer("pool1")._inbound_nodes[-1].output_tensors[0]
    )
    np.testing.assert_allclose(pooled(BATCH.permute(0, 2, 3, 1).numpy()), expected, atol=1e-4)


def test_a_pool_that_only_the_config_names_is_followed():
    model = save_timm(global_pool="max")
    change("model/config.json", model_args={}, global_pool="max")
    assert_same_logits(found := opened(), model(BATCH), is_keras=False)
    assert "where timm would use avg" in found.notes[0]


@pytest.mark.parametrize(
    ("kind", "settings", "is_keras"),
    [
        ("ViTForImageClassification", VIT | {"layer_norm_eps": 0.5}, True),
        ("ViTForImageClassification", VIT | {"hidden_act": "relu"}, False),
        ("SwinForImageClassification", SWIN, True),
        ("SwinForImageClassification", SWIN | {"window_size": 3}, False),
        ("DeiTForImageClassification", VIT, False),
        ("DeiTForImageClassificationWithTeacher", VIT, False),
        ("ResNetForImageClassification", RESNET, False),
    ],
)
def test_a_transformers_model_gives_its_logits(kind, settings, is_keras, capfd):
    model = save_transformers(kind, settings)
    capfd.readouterr()
    found = opened()
    assert capfd.readouterr() == ("", "")
    assert_same_logits(found, model(BATCH).logits, is_keras)
    assert found.class_names == NAMES


def test_a_timm_model_that_transformers_saved_loads():
    model = save_timm(config={"label_names": NAMES})
    change("model/config.json", model_args={})  # Transformers passes `num_classes` itself.
    transformers.AutoModelForImageClassification.from_pretrained("model").save_pretrained("again")
    assert_same_logits(found := opened("again"), model(BATCH), is_keras=False)
    assert found.class_names == NAMES


def test_a_keras_hub_preset_loads_unless_its_head_is_missing():
    import keras_hub

    models = keras_hub.models
    converter = keras_hub.layers.DenseNetImageConverter(image_size=(32, 32), scale=0.5)
    preprocessor = models.DenseNetImageClassifierPreprocessor(converter)
    model = models.DenseNetImageClassifier(models.DenseNetBackbone([1]), 3, preprocessor)
    model.save_to_preset("model")
    found = opened()
    assert_same_logits(found, torch.tensor(model(BATCH.permute(0, 2, 3, 1).numpy()).numpy()), True)
    assert (found.preset["image_size"], found.preset["normalize"].scale) == ((32, 32), (0.5,) * 3)
    os.remove("model/task.weights.h5")
    with pytest.raises(InputError, match="no trained head"):
        opened()


@pytest.mark.parametrize(
    "settings",
    [
        {"crop_pct": 0.9},
        {"crop_mode": "squash", "interpolation": "bilinear", "input_size": [3, 24, 32]},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_mode": "border", "crop_pct": 0.9},
        {"input_size": [1, 32, 32], "mean": [0.3], "std": [0.2]},
    ],
)
def test_images_are_prepared_as_timm_does(settings):
    settings = {"input_size": [3, 32, 32]} | settings
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    assert_same_pixels(timm_models._preset({"pretrained_cfg": settings}, notes := []), transform)
    assert not notes


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"test_input_size": [3, 288, 288], "test_crop_pct": 1}, "size=288 --crop_fraction=1."),
        ({"crop_pct": 1.15}, "pads nothing"),
        ({"interpolation": "box"}, "box filter"),
        ({"input_size": [1, 32, 32]}, "not for 1 channel"),
    ],
)
def test_what_is_not_followed_is_said(settings, note):
    timm_models._preset({"pretrained_cfg": settings}, notes := [])
    assert [note in one for one in notes] == [True]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 32}, "do_rescale": False}),
        ("ViT", {"size": 32, "do_normalize": False, "rescale_factor": 0.01, "resample": 3}),
        ("ViT", {"size": {"shortest_edge": 36}, "do_center_crop": True, "crop_size": 32}),
        ("DeiT", {"size": 35, "crop_size": 32}),
        ("DeiT", {"do_resize": False, "crop_size": 32}),
        ("Beit", {"size": 32}),
        ("ConvNext", {"size": 32, "crop_pct": 0.9}),
        ("ConvNext", {"size": 384}),
        ("PoolFormer", {"size": 32, "crop_size": 32}),
        ("Levit", {"size": 32, "crop_size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_images_are_prepared_as_transformers_does(family, settings):
    Path("config.json").write_text("{}")
    saved = {"image_processor_type": f"{family}ImageProcessor", **settings}
    Path("preprocessor_config.json").write_text(json.dumps(saved))
    processor, notes = transformers.AutoImageProcessor.from_pretrained("."), []
    with open_repository(".") as repository:
        presets = [image_processors.measured_preset(repository, 3, notes)]
        if family in ("ViT", "DeiT", "Beit"):
            presets.append(image_processors.plain_preset(repository, notes))
    for preset in presets:
        assert_same_pixels(
            preset, lambda photo: processor(photo, return_tensors="pt").pixel_values[0], PHOTOS[:3]
        )
    assert not notes


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"architectures": ["ViTModel"]}, "is a ViTModel: it has no trained head"),
        ({}, "no fitting weights for classifier.bias, classifier.weight"),
        (
            {"model_type": "mine", "auto_map": {"AutoConfig": "a.B"}, "architectures": []},
            "own code",
        ),
        ({"model_type": "bert", "architectures": []}, "no image classifier"),
        ({"num_channels": 4}, "takes 4 channels"),
    ],
)
def test_what_is_no_trained_classifier_is_refused(settings, fault):
    save_transformers("ViTModel")
    change("model/config.json", **{"architectures": ["ViTForImageClassification"]} | settings)
    with pytest.raises(InputError, match=fault):
        opened(prefers_torch=True)


def test_a_timm_backbone_is_refused():
    save_timm(num_classes=0)
    with pytest.raises(InputError, match="no classifier head"):
        opened()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("save", [save_timm, save_transformers])
def test_a_bin_file_may_hold_only_tensors(save):
    model = save()
    os.remove("model/model.safetensors")
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    expected = model(BATCH)
    assert_same_logits(opened(), getattr(expected, "logits", expected), is_keras=False)
    torch.save({"weight": Trap()}, "model/pytorch_model.bin")
    with pytest.raises(InputError, match="Cannot load model"):
        opened()
    assert not os.path.exists("unpickled")


def test_a_missing_extra_is_named_only_if_the_other_will_not_do(monkeypatch):
    save_transformers()
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    assert isinstance(opened().network, torch.nn.Module)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install '.\[hub\]'"):
        opened()
    change("model/config.json", hidden_act="relu")
    with pytest.raises(InputError, match=r"pip install '.\[torch\]'"):
        opened()


def test_a_converted_model_needs_no_pytorch(monkeypatch):
    save_transformers()
    for name in ("torch", "timm", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    assert isinstance(opened().network, keras.Model)


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """To a hub on this host, whose me/net has the folder `model` as its revision v1."""
    seen, commit = [], "a" * 40

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append((self.path, self.headers["User-Agent"]))
            *_, revision, name = self.path.split("/")
            file = tmp_path / "model" / name
            error = None if file.exists() else "EntryNotFound"
            error = error if revision in ("v1", commit) else "RevisionNotFound"
            content = b"" if error else file.read_bytes()
            self.send_response(404 if error else 200)
            etag = hashlib.sha1(content).hexdigest()
            headers = {"X-Repo-Commit": commit, "ETag": etag, "Content-Length": len(content)}
            for key, value in (headers | ({"X-Error-Code": error} if error else {})).items():
                self.send_header(key, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield seen
        server.shutdown()


def test_a_revision_is_fetched_once_without_telemetry(requests, monkeypatch, capfd):
    model = save_transformers("ResNetForImageClassification", RESNET)
    os.remove("model/model.safetensors")
    model.save_pretrained("model", max_shard_size="4KB")
    needed = set(os.listdir("model"))
    Path("model/pytorch_model.bin").touch()
    capfd.readouterr()
    found = opened("hf://me/net@v1")
    assert capfd.readouterr() == ("", "")
    assert_same_logits(found, model(BATCH).logits, is_keras=False)
    assert {path.rpartition("/")[2] for path, _ in requests} == needed | {"model.safetensors"}
    assert not any("torch" in agent or "agent" in agent for _, agent in requests)
    assert not huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
    requests.clear()
    opened("hf://me/net@v1")
    assert len(requests) == 1
    with pytest.raises(InputError, match="no branch, tag or commit v2"):
        opened("hf://me/net@v2")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert opened("hf://me/net@v1").digest == found.digest
    with pytest.raises(InputError, match="is not cached"):
        opened("hf://me/other")
    with pytest.raises(InputError, match="not of the form"):
        opened("hf://me/net@")


def test_an_address_with_a_revision_replays():
    address = "hf://me/net@refs/pr/1"
    text = flagfile.as_flagfile({"model": flagfile.as_data("model", address)})
    Path("run.flags").write_text(text)
    assert flagfile.read_flagfile("run.flags") == [f"--model={address}"]


def test_a_models_names_set_the_class_order():
    model = save_transformers()
    processor = transformers.AutoImageProcessor.from_pretrained("model")
    colours = np.random.default_rng(0).integers(0, 256, (12, 3), np.uint8)
    for at, colour in enumerate(colours):
        image = Image.new("RGB", (40, 36), tuple(colour))
        name = NAMES[model(**processor(image, return_tensors="pt")).logits.argmax()]
        os.makedirs(f"data/{name}", exist_ok=True)
        image.save(f"data/{name}/{at}.png")
    results = tfpipe.evaluate("model", "data", views="identity", precision="float32")
    assert results.summary["class_names"] == NAMES
    assert results.metrics["top1"] == 1


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"label_names": {"1": "b", "0": "a"}}, ["a", "b"]),
        ({"label_names": ["LABEL_0", "LABEL_1"]}, None),
        ({"label_names": {"0": "a", "2": "c"}}, None),
        ({"label_names": [0, 1], "label_descriptions": {"0": "b", "1": "a"}}, ["b", "a"]),
    ],
)
def test_placeholders_are_no_names(settings, names):
    assert timm_models._names(settings) == names


class Labelled:
    def __init__(self, columns, are_folders):
        self.labels = {
            name: Column(list(values), np.arange(len(values)), are_folders)
            for name, values in columns.items()
        }

    def __len__(self):
        return len(next(iter(self.labels.values())).codes)

    def name_of(self, row):
        return f"Image {row}"


def task_for(names, **options):
    return make_task(TaskOptions.of(options), [len(names) if names else 1000], names)


def places(names, labels, are_folders=True, **options):
    source = Labelled({"label": labels}, are_folders)
    return task_for(names, **options).read_labels(source).tolist()


DESCRIBED = timm_models._names({"label_names": ["b", "a"], "label_descriptions": {"a": "ant"}})


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (NAMES, ["Bird", "dog"], [2, 0]),
        (DESCRIBED, ["ant", "b"], [1, 0]),
        (WORDS, ["goldfish", "tench"], [1, 0]),
        (NAMES, ["0", "2"], [0, 2]),
        (NAMES, ["1", "2", "3"], [0, 1, 2]),
        (["1", "10", "2"], ["2", "10"], [2, 1]),
        (WORDS, SYNSETS, list(range(1000))),
        ([f"word {n}" for n in range(1000)], SYNSETS, list(range(1000))),
        (WORDS, SYNSETS[5:7], [5, 6]),
        (None, SYNSETS[5:7], [5, 6]),
        (SYNSETS[::-1], SYNSETS[:2], [999, 998]),
    ],
)
def test_labels_find_their_outputs(names, labels, expected):
    assert places(names, labels) == expected


@pytest.mark.parametrize(
    ("names", "labels"),
    [(NAMES, ["birds", "cats", "dogs"]), (sorted(WORDS), SYNSETS), (["a", "a"], ["a"])],
)
def test_an_unknown_order_is_refused(names, labels):
    with pytest.raises(InputError, match=r"model's own class names.*--class_names"):
        places(names, labels)


def test_options_and_other_tasks_keep_their_order():
    assert places(NAMES, ["dog"], class_names=sorted(NAMES)) == [2]
    assert places(NAMES, ["1", "3"], label_offset=-1) == [0, 2]
    assert task_for(NAMES, task="regression").class_names is None
    assert places(NAMES, ["bird|dog"], False, task="multilabel") == [[1, 0, 1]]
    for columns, expected in [(sorted(NAMES), [0, 0, 1]), ("xyz", [1, 0, 0])]:
        source = Labelled(dict(zip(columns, "100", strict=True)), are_folders=False)
        assert task_for(NAMES, task="multilabel").read_labels(source).tolist() == [expected]


def test_timm_has_the_synsets_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    assert list(imagenet._words.__wrapped__()) == SYNSETS


def test_models_must_share_their_class_order():
    assert shared_task({"a": task_for(None), "b": task_for(WORDS)}).class_names == WORDS
    with pytest.raises(InputError, match="different orders"):
        shared_task({"a": task_for(NAMES), "b": task_for(sorted(NAMES))})
    with pytest.raises(InputError, match="b has no names"):
        shared_task({"a": task_for(NAMES), "b": make_task(TaskOptions.of({}), [3])})
