import json
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpipe
from tests.loaded import IMAGES, SHAPE, assert_close, load, outputs
from tfpipe import imports
from tfpipe.errors import InputError
from tfpipe.models import keras2_allowed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trained(model, seed=0):
    generator = np.random.default_rng(seed)
    for variable in model.weights:
        least = 0.5 if "variance" in variable.name else -0.5
        values = generator.uniform(least, least + 1, variable.shape)
        variable.assign(tf.cast(values, variable.dtype))
    for layer in model._flatten_layers():
        layer.finalize_state()
    return model


def functional(*steps):
    x = images = tf_keras.Input(SHAPE)
    for step in steps:
        x = step(x)
    return trained(tf_keras.Model(images, layers.Dense(4)(layers.Flatten()(x))))


def base():
    images = tf_keras.Input(SHAPE)
    x = layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(images))
    return tf_keras.Model(images, layers.Conv2D(3, 1)(x))


def mobile(library=tf_keras):
    L = library.layers
    body = [L.DepthwiseConv2D(3), L.BatchNormalization(), L.SeparableConv2D(2, 3)]
    end = [L.Conv2DTranspose(2, 2), L.Dropout(0.3), L.Flatten(), L.Dense(4)]
    return library.Sequential([library.Input(SHAPE), *body, *end])


def teachable_machine():
    features = tf_keras.Sequential([base(), layers.GlobalAveragePooling2D()])
    head = tf_keras.Sequential([layers.Dense(4, "softmax", input_shape=(3,))])
    return trained(tf_keras.Sequential([features, head]))


def partly_frozen():
    inner = [layers.BatchNormalization(trainable=False), layers.BatchNormalization()]
    x = images = tf_keras.Input(SHAPE)
    for layer in inner:
        x = layer(x)
    return trained(tf_keras.Sequential([tf_keras.Model(images, x), layers.Flatten()]))


def edit(path, change):
    """Replaces the config of the first layer after the input."""
    if path.endswith(".h5"):
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            config["config"]["layers"][1].update(change)
            file.attrs["model_config"] = json.dumps(config)
        return
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["layers"][1].update(change)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


FILES = {
    "teachable_machine.h5": teachable_machine,
    "mobile.keras": lambda: trained(mobile()),
    "frozen_base.h5": lambda: functional(lambda x: base()(x, training=False)),
    "signed.keras": lambda: functional(tf_keras.applications.mobilenet_v2.preprocess_input),
    "caffe.h5": lambda: functional(tf_keras.applications.vgg16.preprocess_input),
    "augmenting.h5": lambda: functional(layers.RandomCrop(6, 6), layers.SpatialDropout2D(0.5)),
    # Keras 3 loads these without an error, and computes something else.
    "hard_sigmoid.h5": lambda: functional(layers.Activation("hard_sigmoid")),
    "two_axes.h5": lambda: functional(layers.Softmax([1, 2])),
    "partly_frozen.h5": partly_frozen,
}


@pytest.mark.parametrize("path", FILES)
def test_a_file_computes_what_tf_keras_does(path):
    model = FILES[path]()
    model.save(path)
    expected = model(IMAGES, training=False)
    np.testing.assert_allclose(outputs(path), expected, rtol=1e-4, atol=1e-4)


def test_layers_that_keras_3_shares_need_no_extra(monkeypatch):
    merges = [layers.Add, layers.Average, layers.Maximum, layers.Multiply, layers.Subtract]
    steps = [
        *map(layers.Activation, sorted(keras2_allowed.SHARED_ACTIVATIONS)),
        *(lambda x, merge=merge: merge()([x, layers.Conv2D(3, 1)(x)]) for merge in merges),
        *(layers.LeakyReLU(0.1), layers.ELU(0.5), layers.PReLU(), layers.ReLU(0.3, 0.1, 0.1)),
        *(layers.Normalization(), layers.LayerNormalization(), layers.GroupNormalization(1)),
        *(layers.UnitNormalization(), layers.BatchNormalization(), layers.Softmax(1)),
        *(layers.AveragePooling2D(2, padding="same"), layers.MaxPooling2D(3, 2, "same")),
        *(layers.UpSampling2D(interpolation=way) for way in ("nearest", "bilinear", "bicubic")),
        *(layers.Resizing(5, 6), layers.Resizing(4, 9, crop_to_aspect_ratio=True)),
        *(layers.CenterCrop(4, 6), layers.CenterCrop(12, 12), layers.Rescaling(2, 1)),
        *(layers.ZeroPadding2D((1, 2)), layers.Cropping2D(1), layers.GaussianNoise(1)),
        *(layers.BatchNormalization(trainable=False), layers.TimeDistributed(layers.Dense(2))),
    ]
    images = tf_keras.Input(SHAPE)
    x = layers.Conv2D(3, 1)(images)
    model = trained(tf_keras.Model(images, [step(x) for step in steps]))
    model.save("m.h5")
    expected = model(IMAGES, training=False)
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    actual = load("m.h5").keras_model(IMAGES, training=False)
    for name, one, other in zip(model.output_names, actual, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5, rtol=1e-4, err_msg=name)


def test_dropout_that_is_forced_on_stays_on_and_repeats():
    functional(lambda x: layers.Dropout(0.5)(x, training=True)).save("m.h5")
    first, second = outputs("m.h5", IMAGES[[0, 0]])
    assert not np.allclose(first, second)
    assert_close(outputs("m.h5", IMAGES[[0, 0]]), [first, second])


def test_an_operation_as_tensorflow_2_3_wrote_it():
    node = {
        "name": "half",
        "op": "RealDiv",
        "input": ["x", "y"],
        "attr": {"T": {"type": "DT_FLOAT"}},
    }
    layer = tf_keras.src.engine.base_layer.TensorFlowOpLayer(node, "half", {1: np.float32(2)})
    model = functional(layer)
    model.save("m.h5")
    assert_close(outputs("m.h5"), model(IMAGES))


def test_the_extra_is_named(monkeypatch):
    mobile().save("m.h5")
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    with pytest.raises(InputError, match=r"m\.h5, a file from Keras 2, needs the `keras2` extra"):
        load("m.h5")


def test_a_sequential_that_is_a_bare_list():
    model = trained(tf_keras.Sequential([layers.Flatten(input_shape=SHAPE), layers.Dense(4)]))
    model.save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"] = config["config"]["layers"][1:]
        file.attrs.update(model_config=json.dumps(config), keras_version="2.0.8")
    assert_close(outputs("m.h5"), model(IMAGES))


def test_operations_in_an_h5_file_from_keras_3():
    images = keras.Input(SHAPE)
    x = keras.applications.mobilenet_v2.preprocess_input(images)
    x = keras.layers.Subtract()([x, keras.applications.vgg16.preprocess_input(images)])
    model = keras.Model(images, keras.ops.mean(x, axis=(1, 2)))
    model.save("m.h5")
    assert_close(outputs("m.h5"), model(IMAGES))
    marking = keras.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])
    keras.Sequential([keras.Input(SHAPE), model, marking]).save("code.h5")
    Path("ran").unlink()
    with pytest.raises(InputError, match="holds Python code"):
        load("code.h5")
    assert not Path("ran").exists()
    keras.Sequential([keras.Input(SHAPE), model]).save("nested.h5")
    assert_close(outputs("nested.h5"), model(IMAGES))


def op_layer(function, name="TFOpLambda", **more):
    return {"class_name": name, "config": {"name": "op", "function": function}, **more}


UNSAFE = {
    "tf.io.write_file": op_layer("io.write_file"),
    "tf.io.read_file": op_layer("io.read_file", "SlicingOpLambda"),
    "operation WriteFile": {
        "class_name": "TensorFlowOpLayer",
        "config": {"name": "op", "node_def": {"op": "WriteFile"}},
    },
    "encoded operation": {
        "class_name": "TensorFlowOpLayer",
        "config": {"name": "op", "node_def": {"op": "Add", "class_name": "__bytes__", "value": ""}},
    },
    "layer InstanceMethod": {"class_name": "InstanceMethod"},
    "layer StringLookup": {"class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
    "module planted": {"module": "planted"},
    "know 'TFOpLambda'": {"registered_name": "TFOpLambda"},
    "know 'run'": {
        "config": {"activation": {"class_name": "function", "config": "run", "module": "planted"}}
    },
    "Hub layer": {"class_name": "KerasLayer", "config": {"handle": "features"}},
}


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
def test_no_code_in_a_file_runs(path, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    inner = layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])
    functional(tf_keras.Sequential([layers.TimeDistributed(inner)])).save(path)
    Path("ran").unlink()
    with pytest.raises(InputError, match=r"holds Python code.*--weights"):
        load(path)
    functional(layers.DepthwiseConv2D(1)).save(path)
    content = Path(path).read_bytes()
    for message, change in UNSAFE.items():
        Path(path).write_bytes(content)
        edit(path, change)
        with pytest.raises(InputError, match=message):
            load(path)
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_a_file_reads_no_other_file(kind):
    mobile().save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        if kind == "link":
            file["model_weights/more"] = h5py.ExternalLink("other.h5", "/")
        else:
            file.create_dataset("model_weights/more", (4,), "f4", external=[("other", 0, 16)])
    for model, weights in [("m.h5", None), (mobile, "m.h5")]:
        with pytest.raises(InputError, match="can read other files"):
            load(model, weights=weights)


@pytest.mark.parametrize("path", ["m.h5", "m.keras"])
def test_custom_layers(path):
    Path("old_net.py").write_text(
        "from keras.layers import Dense\nfrom tf_keras.layers import Layer\n"
        "class Double(Layer):\n    def call(self, x): return 2 * x"
    )
    model = functional(imports.load("old_net:Double")())
    model.save(path)
    with pytest.raises(InputError, match=r"does not know 'Double'.*--custom_objects"):
        load(path)
    assert_close(outputs(path, custom_objects="old_net"), model(IMAGES))
    del sys.modules["old_net"]


def test_live_and_built_models():
    class Subclassed(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.body = tf_keras.Sequential([layers.Flatten(), layers.Dense(4)])

        def call(self, x):
            return self.body(x)

    model = Subclassed()
    model(IMAGES)
    trained(model).save_weights("ckpt")
    assert_close(outputs(model), model(IMAGES))
    assert_close(outputs(lambda: Subclassed(), weights="ckpt", image_size="9x13"), model(IMAGES))


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_weights_from_either_keras(library):
    mobile().save("m.h5")
    model = mobile(library)
    model.set_weights(trained(mobile(), seed=1).get_weights())
    model.save("w.h5")
    model.save("w.keras")
    model.save_weights("w.weights.h5")
    tf.train.Checkpoint(model=model).write("ckpt")
    for weights in ("w.h5", "w.keras", "w.weights.h5", "ckpt"):
        assert_close(load("m.h5", weights=weights).call(IMAGES), model(IMAGES))


def examples(count, seed):
    labels = np.arange(count) % 4
    images = np.random.default_rng(seed).integers(0, 30, (count, *SHAPE), np.uint8)
    for label in range(4):
        images[labels == label, :, 3 * label : 3 * label + 3] += 220
    return images, labels


TRAINING = {
    "data": examples(32, 1),
    "validation_data": examples(40, 2),
    "normalize": "unit",
    "steps": 12,
    "batch_size": 16,
    "learning_rate": 0.03,
    "views": "identity",
    "quiet": True,
}


def test_a_study_repeats_and_leaves_the_model_as_it_was():
    model = trained(mobile())
    model.save("m.h5")
    before = model.get_weights()
    options = TRAINING | {"augmentations": "vflip", "seeds": 1, "test_data": examples(8, 3)}
    studies = [
        tfpipe.study(model=given, output_dir=name, switch_off=name == "live", **options)
        for name, given in [("file", "m.h5"), ("live", model)]
    ]
    losses = [one.clean["training_loss"]["mean"] for one in studies]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert losses[0] < np.log(4)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_retrained_model_is_saved_and_loads_again():
    model = functional(tf_keras.applications.vgg16.preprocess_input, base(), layers.Dropout(0.1))
    model.save("m.h5")
    options = TRAINING | {"steps": 3, "test_data": examples(8, 3), "train_data": TRAINING["data"]}
    options |= {"data": examples(16, 4)[0], "normalize": "none"}
    results = tfpipe.pseudo_label(model="m.h5", **options)
    best = str(Path(results.output_dir, "models/best.keras"))
    model.set_weights(load(best).keras_model.get_weights())
    np.testing.assert_allclose(outputs(best), model(IMAGES), rtol=1e-3, atol=1e-3)
