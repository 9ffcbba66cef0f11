"""Each kind of TensorFlow model loads, or is refused with its cause."""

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

from tests.loaded import (
    IMAGES,
    SHAPE,
    assert_close,
    build,
    functional,
    load,
    outputs,
    trained,
    with_an_optimizer,
)
from tfpipe import files, imports
from tfpipe.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def model():
    return with_an_optimizer(trained(build()))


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
    with pytest.raises(InputError, match=r"random changes its variables.*\.keras file.*them\.$"):
        outputs("random")


@pytest.mark.parametrize("name", ["my_net:build", "my_net.py:build"])
def test_a_function_in_a_module(model, module, name):
    module("from tests.loaded import build")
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


def test_only_an_output_that_needs_a_lookup_table_is_refused(caplog):
    def serve(images):
        means = tf.reduce_mean(images, (1, 2))
        return {"plain": means, "ordered": tf.gather(means, saved.order[tf.range(3)], axis=1)}

    saved = tf.Module()
    pairs = tf.lookup.KeyValueTensorInitializer([0, 1, 2], [2, 1, 0])
    saved.order = tf.lookup.StaticHashTable(pairs, 0)
    saved.serve = tf.function(serve, [tf.TensorSpec([None, *SHAPE])], autograph=False)
    tf.saved_model.save(saved, "table", saved.serve)
    assert_close(outputs("table", output_name="plain"), IMAGES.mean((1, 2)))
    for given in ("table", saved.serve):
        with pytest.raises(InputError, match="depends on a lookup table"):
            outputs(given, output_name="ordered")
    assert "table_initializer" not in caplog.text


def test_an_h5_file_that_ends_in_zeros_is_refused(model):
    model.save("m.h5")
    content = Path("m.h5").read_bytes()
    Path("m.h5").write_bytes(content[: content.index(b"GCOL") + 200].ljust(len(content), b"\0"))
    for options in ({"model": "m.h5"}, {"model": build, "weights": "m.h5"}):
        with pytest.raises(InputError, match="part of it is zeros"):
            load(**options)
