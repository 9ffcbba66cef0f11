from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.samples import small_model
from tfpipe.models.fusion import fuse
from tfpipe.models.graph import freeze
from tfpipe.models.graph_digests import Functions
from tfpipe.models.mixed import to_mixed

IMAGES = np.random.default_rng(0).normal(size=(3, 9, 13, 3)).astype(np.float32)


def tangled_model():
    """Has each pattern that fusion rewrites, and near misses that it must leave alone."""
    images = keras.Input((9, 13, 3))
    x = layers.Conv2D(8, 3, use_bias=False)(layers.ZeroPadding2D(((1, 2), (0, 1)))(images))
    x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.MaxPooling2D(3, 1)(layers.ZeroPadding2D(1)(x))
    shared = layers.Conv2D(8, 1)(x)
    x = layers.Add()([layers.BatchNormalization()(shared), shared])
    x = layers.MaxPooling2D(3, 1)(layers.ZeroPadding2D(1)(x - 5))
    x = layers.BatchNormalization()(layers.DepthwiseConv2D(3, depth_multiplier=2)(x))
    x = layers.BatchNormalization(axis=1)(layers.Conv2D(8, 1)(x))
    x = layers.Concatenate()([x, layers.Conv2D(4, 1, groups=2)(x) * 0.5])
    x = layers.Dense(16, activation="gelu")(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(images, layers.Dense(5)(x))
    generator = np.random.default_rng(1)
    for weight in model.weights:
        values = generator.normal(0, 0.4, weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def frozen(function):
    spec = tf.TensorSpec([None, 9, 13, 3])
    return freeze(tf.function(function, autograph=False).get_concrete_function(spec))


def run(graph, jit=False):
    return tf.function(lambda images: graph(images), jit_compile=jit, autograph=False)(
        IMAGES
    ).numpy()


@pytest.fixture(scope="module")
def model():
    return tangled_model()


def test_fusion_keeps_the_outputs_and_removes_operations(model):
    graph = frozen(model)
    fused = fuse(graph)
    np.testing.assert_allclose(run(graph), model(IMAGES), atol=1e-5)
    np.testing.assert_allclose(run(fused), model(IMAGES), atol=1e-4)
    np.testing.assert_allclose(run(fused, jit=True), model(IMAGES), atol=1e-4)
    before, after = (Counter(node.op for node in g.nodes.values()) for g in (graph, fused))
    assert (before["Pad"], after["Pad"]) == (3, 2)
    assert before["Mul"] - after["Mul"] == 2


def test_keras_2_batch_normalisation_is_folded():
    generator = np.random.default_rng(0)
    kernel = generator.normal(size=(3, 3, 3, 4)).astype(np.float32)
    gamma, beta, mean, variance = generator.uniform(0.5, 2, (4, 4)).astype(np.float32)

    def function(images):
        x = tf.nn.conv2d(images, kernel, 1, "SAME")
        return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)[
            0
        ]

    fused = fuse(frozen(function))
    assert [node.op for node in fused.nodes.values()] == ["Conv2D", "BiasAdd"]
    np.testing.assert_allclose(run(fused), function(IMAGES), atol=1e-4)


def test_mixed_precision_narrows_all_products_but_the_last(model):
    mixed = to_mixed(fuse(frozen(model)), tf.bfloat16)
    types = [
        (node.op, tf.as_dtype(node.attr["T"].type).name)
        for node in mixed.nodes.values()
        if node.op in ("Conv2D", "MatMul", "Mean")
    ]
    assert set(types[:-3]) == {("Conv2D", "bfloat16")}
    assert types[-3:] == [("Mean", "float32"), ("MatMul", "bfloat16"), ("MatMul", "float32")]
    np.testing.assert_allclose(run(mixed), model(IMAGES), atol=0.1)


def test_a_decoders_largest_tensors_stay_in_16_bits():
    images = keras.Input((9, 13, 3))
    skip = layers.Conv2D(4, 2, activation="relu")(images)
    small = layers.Conv2D(4, 3, padding="same")(layers.MaxPooling2D()(skip))
    joined = layers.Concatenate()([layers.UpSampling2D()(small), skip])
    model = keras.Model(images, layers.Conv2D(2, 1)(layers.Conv2D(4, 1)(joined)))
    mixed = to_mixed(fuse(frozen(model)), tf.bfloat16)
    types = {node.attr["T"].type for node in mixed.nodes.values() if node.op == "ConcatV2"}
    assert types - {tf.int32.as_datatype_enum} == {tf.bfloat16.as_datatype_enum}
    for jit in (False, True):
        np.testing.assert_allclose(run(mixed, jit), model(IMAGES), atol=0.1)


def test_the_digest_follows_the_weights_and_not_the_names():
    model, twin = small_model(5), small_model(5)
    assert frozen(twin).digest() == frozen(model).digest()
    twin.weights[-1].assign_add(np.full(5, 1e-6, np.float32))
    assert frozen(twin).digest() != frozen(model).digest()


def test_a_digest_sees_into_called_functions_but_not_their_names():
    def digest(factor, swapped=False):
        @tf.function(jit_compile=True)  # So that freezing leaves it a call.
        def inner(x):
            return (x * factor, x + 1)[:: -1 if swapped else 1]

        outer = tf.function(lambda x: tf.subtract(*inner(x)))
        graph = freeze(outer.get_concrete_function(tf.TensorSpec([None, 4])))
        assert graph.library.function
        return graph.digest()

    assert digest(2) == digest(2)
    assert len({digest(2), digest(3), digest(2, swapped=True)}) == 3


def test_a_digest_takes_a_loop_of_tensorflow_1():
    def described(factor):
        tf.compat.v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                start = tf.compat.v1.placeholder(tf.float32, [])
                tf.compat.v1.while_loop(lambda x: x < 9, lambda x: x * factor, [start])
        finally:
            tf.compat.v1.enable_control_flow_v2()
        definition = graph.as_graph_def()
        assert "NextIteration" in [node.op for node in definition.node]
        return sorted(Functions(definition.library).described(definition.node).values())

    assert described(2) == described(2) != described(3)
