import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfpipe
from tests import samples
from tfpipe import files, imports
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.pipeline import open_models
from tfpipe.errors import InputError
from tfpipe.models.preprocessing import normalization
from tfpipe.models.runtimes.tensorflow_graph import TensorFlowGraph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHAPE = (9, 13, 3)
IMAGES = samples.noise(5, *SHAPE).astype(np.float32) / 255


def load(model, **options):
    (loaded,) = open_models(EvaluateOptions.of({"model": model, **options}))
    return loaded


def outputs(model, images=IMAGES, output_name=None, **options):
    network = TensorFlowGraph(load(model, **options), [SHAPE[:2]], output_name)
    forward = tf.function(network.forward("float32", None), autograph=False)
    return forward(tf.constant(images, tf.float32)).numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


def trained(model):
    """No variable keeps its first value, so none can be skipped unnoticed."""
    generator = np.random.default_rng(0)
    for variable in model.weights:
        least = 0.5 if "variance" in variable.name else -0.5
        variable.assign(generator.uniform(least, least + 1, variable.shape))
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    return model


def head(x):
    return layers.Dense(4)(layers.Flatten()(x))


def functional(body=lambda x: x, shape=SHAPE, **options):
    images = keras.Input(shape, **options)
    return keras.Model(images, head(body(images)))


def build(spare=0):
    body = [layers.Normalization(), layers.DepthwiseConv2D(3), layers.BatchNormalization()]
    end = [layers.Dropout(0.5), layers.Flatten(), *(layers.Dense(4) for _ in range(1 + spare))]
    return keras.Sequential([keras.Input(SHAPE), *body, *end])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential([layers.Conv2D(2, 3), layers.Flatten()])
        self.last = layers.Dense(4)
        self.accuracy = keras.metrics.Mean()

    def call(self, x):
        return self.last(self.body(x))


@pytest.fixture(scope="module")
def model():
    model = trained(build())
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    return model


@pytest.fixture
def module(tmp_path):
    """Writes a user's module in the current folder."""

    def write(source):
        (tmp_path / "my_net.py").write_text(source)

    yield write
    sys.modules.pop("my_net", None)


@pytest.mark.parametrize("path", ["m.keras", "m [1], best.h5", "ram://models/m.keras"])
def test_a_keras_file(model, path):
    model.save(name := "saved" + Path(path).suffix)
    files.write(path, files.read(name))
    assert_close(outputs(path), model(IMAGES))


def test_a_live_model_and_its_export(model):
    assert_close(outputs(model), model(IMAGES))
    model.export("exported [1]", verbose=False)
    assert_close(outputs("exported [1]"), model(IMAGES))
    assert_close(
        outputs(tf.saved_model.load(shutil.copytree("exported [1]", "copy"))), model(IMAGES)
    )
    with pytest.raises(InputError, match="cannot be loaded into a SavedModel"):
        load("exported [1]", weights="m.weights.h5")


def test_a_tf_module_with_control_flow_and_an_embedding():
    class Module(tf.Module):
        table = tf.Variable(np.arange(8, dtype=np.float32).reshape(2, 4))

        @tf.function(input_signature=[tf.TensorSpec([None, *SHAPE])], autograph=False)
        def __call__(self, images):
            x = tf.gather(self.table, tf.cast(images[:, 0, 0, 0] > 0.5, tf.int32))
            x = tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + self.table[1]), (0, x))[
                1
            ]
            return tf.cond(tf.reduce_max(images) > 2, lambda: x / 255, lambda: x * self.table[0])

    saved = Module()
    saved.kept = saved.table
    tf.saved_model.save(saved, "module", signatures={"predict": saved.__call__})
    for images in (IMAGES, IMAGES * 255):
        assert_close(outputs("module", images), saved(images))


def test_a_saved_model_that_still_augments_is_refused():
    model = functional(layers.RandomFlip(seed=0))
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve", lambda x: model(x, training=True), [tf.TensorSpec([None, *SHAPE])]
    )
    archive.write_out("random", verbose=False)
    with pytest.raises(InputError, match=r"Cannot freeze random.*give the \.keras file"):
        outputs("random")


def keras_2_checkpoint(model):
    def node(**children):
        return tf.train.Checkpoint(**children)

    def copied(layer, *names):
        return node(
            **{n: tf.Variable(v.numpy()) for n, v in zip(names, layer.weights, strict=True)}
        )

    parts = [
        copied(model.layers[0], "adapt_mean", "adapt_variance", "count"),
        copied(model.layers[1], "depthwise_kernel", "bias"),
        copied(model.layers[2], "gamma", "beta", "moving_mean", "moving_variance"),
        copied(model.layers[5], "kernel", "bias"),
    ]
    named = {f"layer_with_weights-{number}": part for number, part in enumerate(parts)}
    node(**named, optimizer=node(iter=tf.Variable(3))).save("w/ckpt")


SAVERS = {
    "w.weights.h5": lambda model: model.save_weights("w.weights.h5"),
    "w.keras": lambda model: model.save("w.keras"),
    "w.h5": lambda model: model.save("w.h5"),
    "root": lambda model: tf.train.Checkpoint(model).write("root"),
    "named-1.index": lambda model: tf.train.Checkpoint(net=model, step=tf.Variable(1)).save(
        "named"
    ),
}


@pytest.mark.parametrize("path", SAVERS)
def test_weights_go_into_a_built_model(model, path):
    SAVERS[path](model)
    assert_close(outputs(build, weights=path), model(IMAGES))
    with pytest.raises(InputError, match="Cannot load --weights"):
        load(lambda: build(spare=1), weights=path)
    SAVERS[path](build(spare=1))
    with pytest.raises(InputError, match=r"no place for its variable|count mismatch"):
        load(build, weights=path)


def test_a_keras_2_checkpoint(model):
    keras_2_checkpoint(model)
    assert_close(outputs(build, weights="w"), model(IMAGES))
    with pytest.raises(InputError, match=r"no value for the model's variable .*dense.*/kernel"):
        load(lambda: build(spare=1), weights="w")


def test_a_checkpoint_with_two_models(model):
    tf.train.Checkpoint(ema=build(), model=model).write("two")
    assert_close(outputs(build, weights="two"), model(IMAGES))
    tf.train.Checkpoint(student=build(), teacher=model).write("two")
    with pytest.raises(InputError, match="student and teacher in it both fit"):
        load(build, weights="two")


@pytest.mark.parametrize("path", ["w.weights.h5", "root"])
def test_a_subclassed_model(path):
    live = Subclassed()
    live(IMAGES)
    expected = trained(live)(IMAGES)
    assert load(live).image_shape == SHAPE
    assert_close(outputs(live), expected)
    SAVERS[path](live)
    assert_close(outputs(Subclassed, weights=path, image_size="9x13"), expected)
    with pytest.raises(InputError, match="would change the live model"):
        load(live, weights=path)


@pytest.mark.parametrize("name", ["my_net:build", "my_net.py:build"])
def test_a_function_in_a_module(model, module, name):
    module("from tests.test_loading import build")
    model.save_weights("w.weights.h5")
    before = list(sys.path)
    assert_close(outputs(name, weights="w.weights.h5"), model(IMAGES))
    assert sys.path == before


def test_a_file_cannot_pass_for_the_library_of_its_name():
    Path("json.py").touch()
    with pytest.raises(InputError, match="another module is named json"):
        imports.load("json.py")


@pytest.mark.parametrize("path", ["m.keras", "m.h5"])
def test_custom_layers_come_from_a_named_module(module, path):
    module("import keras\nclass Double(keras.Layer):\n    def call(self, x): return 2 * x")
    model = functional(imports.load("my_net:Double")())
    model.save(path)
    with pytest.raises(InputError, match=r"does not know 'Double'.*--custom_objects"):
        load(path)
    assert_close(outputs(path, custom_objects="my_net"), model(IMAGES))


@pytest.mark.parametrize("path", ["m.keras", "m.h5"])
def test_python_in_a_file_never_runs(path):
    functional(layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])).save(path)
    Path("ran").unlink()
    with pytest.raises(InputError, match="holds Python code"):
        outputs(path)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "gone.keras"}, "no model file"),
        ({"model": "gone"}, "does not exist"),
        ({"model": "cut.pt"}, "pickled model, which tfpipe does not run"),
        ({"model": "cut.mar"}, "no known kind"),
        ({"model": "pointer.h5"}, "Git LFS pointer"),
        ({"model": "cut.keras"}, "damaged"),
        ({"model": "other.keras"}, "no Keras file"),
        ({"model": "h5.keras"}, r"Rename it to end in \.h5"),
        ({"model": "w.weights.h5"}, "holds weights alone"),
        ({"model": "no_such_module:build"}, "Cannot import"),
        ({"model": "os:getcwd"}, "returned a str"),
        ({"model": []}, "is empty"),
        ({"model": build, "weights": "gone.weights.h5"}, "no such file"),
        ({"model": build, "weights": "cut.pt"}, "neither a Keras file nor a checkpoint"),
    ],
)
def test_a_wrong_model_names_its_cause(options, cause):
    for name in ("cut.pt", "cut.mar", "cut.keras"):
        Path(name).write_bytes(b"PK\3\4")
    Path("pointer.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    zipfile.ZipFile("other.keras", "w").close()
    h5py.File("w.weights.h5", "w").close()
    with h5py.File("h5.keras", "w") as file:
        file.attrs["model_config"] = "{}"
    with pytest.raises(InputError, match=cause):
        load(**options)


def test_a_glob_of_checkpoints_gives_one_model_each(model):
    checkpoint = tf.train.Checkpoint(model=model)
    for _ in range(2):
        checkpoint.save("run [1]/ckpt")
    models = open_models(EvaluateOptions.of({"model": build, "weights": "run [1]/*"}))
    assert [one.name for one in models] == ["ckpt-1", "ckpt-2"]
    assert_close(outputs(build, weights="run [1]"), model(IMAGES))


PIXELS = IMAGES * 255
INPUTS = {
    "grey": (lambda: functional(shape=(9, 13, 1)), IMAGES[..., :1], IMAGES[..., :1]),
    "no channel axis": (lambda: functional(shape=(9, 13)), IMAGES[..., :1], IMAGES[..., 0]),
    "fixed batch": (lambda: functional(batch_size=2), IMAGES, IMAGES),
    "uint8": (
        lambda: functional(layers.Rescaling(1 / 255), dtype="uint8"),
        PIXELS - 0.3,
        PIXELS.round().astype(np.uint8),
    ),
    "channels first": (
        lambda: functional(layers.Permute((2, 3, 1)), shape=(3, 9, 13)),
        IMAGES,
        IMAGES.transpose(0, 3, 1, 2),
    ),
    "augmentation inside": (lambda: functional(layers.RandomFlip()), IMAGES, IMAGES),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs(kind):
    make, given, own = INPUTS[kind]
    model = make()
    expected = np.concatenate([model(own[[i, i]], training=False)[:1] for i in range(len(own))])
    assert load(model).image_shape == given.shape[1:]
    assert_close(outputs(model, given), expected)


def test_one_named_input_but_not_two():
    images, age = keras.Input(SHAPE), keras.Input([1])
    model = keras.Model({"pixels": images}, head(images))
    assert_close(outputs(model), model({"pixels": IMAGES}))
    with pytest.raises(InputError, match="must take one batch of images"):
        load(keras.Model([images, age], head(images) * age))


def test_several_outputs_are_picked_by_name():
    images = keras.Input(SHAPE)
    kind, age = head(images), layers.Dense(1, name="age")(head(images))
    expected = keras.Model(images, age)(IMAGES)
    for name, structure in {
        "age": [kind, age],
        "years": {"kind": kind, "years": age},
        "more/0": {"kind": kind, "more": [age]},
    }.items():
        model = keras.Model(images, structure)
        assert_close(outputs(model, output_name=name), expected)
        with pytest.raises(InputError, match=f"{name}.*Pick one with --output_name"):
            outputs(model)
    with pytest.raises(InputError, match=r"no output 'knd'. Did you mean 'kind'"):
        outputs(model, output_name="knd")


def test_class_numbers_are_no_output():
    images = keras.Input(SHAPE)
    with pytest.raises(InputError, match="returns int32 values"):
        outputs(keras.Model(images, keras.ops.argmax(head(images), -1)))


@pytest.mark.parametrize(
    ("activation", "evident"),
    [
        ("softmax", "probabilities"),
        ("sigmoid", "probabilities"),
        ("log_softmax", "logits"),
        (None, "logits"),
        ("relu", None),
    ],
)
def test_the_last_operation_shows_logits_or_probabilities(activation, evident):
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(4, activation)])
    assert TensorFlowGraph(load(model), [SHAPE[:2]], None).evident_outputs() == evident


def rescaling():
    return keras.Sequential([keras.Input(SHAPE), layers.RandomFlip(), layers.Rescaling(1 / 255)])


@pytest.mark.parametrize(
    ("start", "found"),
    [
        (lambda x: rescaling()(x), "divides"),
        (keras.applications.mobilenet_v2.preprocess_input, "divides"),
        (keras.applications.densenet.preprocess_input, "divides"),
        (keras.applications.vgg16.preprocess_input, "centres"),
        (lambda x: rescaling()(x * 255), None),
        (lambda x: rescaling()(layers.Conv2D(3, 1)(x)), None),
        (lambda x: layers.Normalization(mean=[0.5] * 3, variance=[0.06] * 3)(x), None),
        (keras.ops.tanh, None),
    ],
)
def test_scaling_inside_is_seen_however_it_is_written(start, found):
    assert TensorFlowGraph(load(functional(start)), [SHAPE[:2]], None).own_scaling() == found


@pytest.mark.parametrize("last", [[0, 1], [0, 0]])
@pytest.mark.parametrize("heads", [1, 2])
def test_a_matrix_that_groups_classes_gets_no_second_softmax(heads, last):
    images, grouping = keras.Input(SHAPE), layers.Dense(2)
    each = [layers.Softmax()(head(images)) for _ in range(heads)]
    model = keras.Model(images, grouping(each[0] if heads == 1 else layers.Average()(each)))
    grouping.kernel.assign([[1, 0], [1, 0], [0, 1], last])
    rows = samples.predictions(tfpipe.predict(model, IMAGES, views="identity", precision="float32"))
    expected = model(IMAGES).numpy()
    assert_close([float(row["confidence"]) for row in rows], expected.max(1) / expected.sum(1))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_saved_mixed_policy_runs_in_float32(policy):
    mixed, plain = (
        trained(
            keras.Sequential(
                [
                    keras.Input(SHAPE),
                    layers.Conv2D(2, 3, dtype=dtype),
                    layers.Flatten(dtype=dtype),
                    layers.Dense(4, dtype=dtype),
                ]
            )
        )
        for dtype in (policy, "float32")
    )
    mixed.save("mixed.keras")
    assert_close(outputs("mixed.keras"), plain(IMAGES))


@pytest.mark.parametrize(
    ("given", "mode"),
    [
        ("imagenet", "torch"),
        ("(0.485, 0.456, 0.406)/(0.229, 0.224, 0.225)", "torch"),
        ("Signed", "tf"),
        ((0.5, 0.5), "tf"),
        ("caffe", "caffe"),
    ],
)
def test_normalizations_equal_those_of_keras(given, mode):
    expected = keras.applications.imagenet_utils.preprocess_input(PIXELS.copy(), mode=mode)
    assert_close(normalization(given)(tf.constant(PIXELS)), expected)


@pytest.mark.parametrize("given", ["1/255", "127.5/127.5", "0.5/0", "torch", "0.5", "0,0/1,1,1"])
def test_a_wrong_normalization_is_refused(given):
    with pytest.raises(InputError, match="--normalize"):
        normalization(given)


def test_probabilities_behind_other_products_get_no_second_activation():
    def model(activation, *matrices):
        made = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(4, activation)])
        for matrix in matrices:
            made.add(layers.Dense(len(matrix[0]), use_bias=False))
            made.layers[-1].kernel.assign(matrix)
        return made

    halves = [[0.5, 0], [0.5, 0], [0, 0.5], [0, 0.5]]
    for made, task in (
        (model("sigmoid", halves), "multilabel"),
        (model("softmax", np.eye(4)[::-1], np.multiply(halves, 2)), "classification"),
    ):
        results = tfpipe.predict(made, IMAGES, views="identity", task=task, precision="float32")
        assert results.preprocessing["outputs"] == "probabilities"
