import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import tfpipe
from tests.samples import noise, predictions
from tests.viewing import viewed
from tfpipe.data.canvas import Canvas
from tfpipe.engine import viewer
from tfpipe.engine.prepared_model import input_for
from tfpipe.models.preprocessing import normalization
from tfpipe.views import geometry, render
from tfpipe.views.draws import Draws
from tfpipe.views.policy import parse_policy

FRAME = geometry.Frame((14, 18), (9, 13))
IMAGES, DRAWS = noise(3, 14, 18, 3), Draws(5, tf.constant([7, 0, 2]))
UNLIKE = (
    "hflip, rotate([-10, 20], fill=[0, 9]), blur([0.1, 0.6, 1]), "
    "maybe(0.6, gamma(uniform(0.8, 1.2)) * maybe(0.7, noise(0.05))) * zoom(1.1, fill=wrap) * grey"
    " * crop(uniform(0, 1), [0.3, 0.5]) * maybe(0.5, crop(1, 0)) * cutout(0.3), "
    "transform(1, uniform(0, 0.1), 0, 0, 1, 0, 0.001, 0) * rotate(3)"
)


def steps_of(policy, **functions):
    return [view.placed() for view in parse_policy(policy, functions=functions).views]


def test_tables_give_the_pixels_of_views_traced_one_by_one(monkeypatch):
    steps = steps_of(f"{UNLIKE}, maybe(0.5, dim)", dim=tf.function(lambda image: image / 2))
    assert render.is_long(steps)
    found = render.render(IMAGES, steps, FRAME, DRAWS)
    monkeypatch.setattr(render, "is_long", lambda views: False)
    np.testing.assert_allclose(found, render.render(IMAGES, steps, FRAME, DRAWS), atol=0.01)


def test_a_training_image_gets_only_its_own_view():
    steps, choice = steps_of("repeat(4, rotate(uniform(-30, 30)))"), tf.constant([3, 0, 1])
    found = render.one_each(IMAGES, steps, choice, FRAME, DRAWS)
    every = np.array(render.render(IMAGES, steps, FRAME, DRAWS))
    np.testing.assert_allclose(found, every[choice, range(3)], atol=0.01)


def test_the_draws_are_those_that_stored_outputs_were_made_with():
    flat = np.full((2, 1, 1, 1), 100, np.uint8)
    found = viewed(
        "repeat(1000, brightness(uniform(0, 2)) * maybe(0.5, noise(0.1)))", flat, seed=3, jit=False
    )
    np.testing.assert_allclose(
        found[[0, 999]].ravel(), [78.808, 106.404, 16.192, 53.931], atol=1e-3
    )


def test_sixty_steps_equal_scipys():
    expected = images = noise(2, 9, 13, 1)
    for _ in range(30):
        turned = ndimage.rotate(expected * 1.0, 1, (2, 1), reshape=False, order=1, mode="nearest")
        expected = turned * 0.99
    found = viewed(" * ".join(["rotate(uniform(1, 1)) * brightness(0.99)"] * 30), images)
    np.testing.assert_allclose(found[0], expected, atol=0.01)


def test_a_long_views_matrix_is_the_product_of_its_steps():
    (steps,) = steps_of(" * ".join(["rotate(uniform(-9, 9)) * maybe(0.5, shift(0.1))"] * 4))
    found = render.whole_matrix(steps, FRAME, DRAWS)
    np.testing.assert_allclose(found[:2], geometry.fold(steps, FRAME, DRAWS, crop=True)[:2], 1e-4)


def test_the_trace_does_not_grow_with_the_views_or_their_steps():
    def operations(views, steps):
        view = " * ".join(["rotate(uniform(-9, 9)) * maybe(0.5, noise(0.1))"] * steps)
        own = steps_of(f"repeat({views}, {view})")
        traced = tf.function(lambda: tf.stack(render.render(IMAGES, own, FRAME, DRAWS)))
        graph = traced.get_concrete_function().graph.as_graph_def()
        return len(graph.node) + sum(len(one.node_def) for one in graph.library.function)

    assert operations(9, 7) == operations(2, 4)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_long_policy_is_scored_in_pieces(pets, monkeypatch, adaptive):
    monkeypatch.setattr(viewer, "_MOST_VALUES", 7 * 8 * pets.images[0].size)
    views = "repeat(39, rotate(uniform(-40, 40))), identity"
    results = tfpipe.evaluate(
        **pets.options, views=views, batch_size=8, adaptive=adaptive, runtime="tensorflow"
    )
    each = viewed(views, pets.images, jit=False)
    mean = pets.probabilities(np.concatenate(each)).reshape(40, 60, -1).mean(0)
    found = [float(row["confidence"]) for row in predictions(results)]
    np.testing.assert_allclose(found, mean.max(1), atol=1e-4)


def test_many_repeats_of_a_host_function_each_reach_the_model():
    policy = parse_policy("identity, repeat(40, f) * hflip", functions={"f": lambda image: image})
    canvas = Canvas((14, 18), 3, None, 1.0, "bilinear", False, None)
    inputs = [input_for(view, canvas) for view in policy.views]
    batch = {"index": DRAWS.index, "inputs": tuple(noise(41, 3, 14, 18, 3))}
    made = viewer.Viewer(inputs, 0, jit=False)(
        batch, policy.views[:0:-1], canvas, normalization("none")
    )
    np.testing.assert_array_equal(made, np.concatenate(batch["inputs"][:0:-1])[:, :, ::-1])


def test_a_view_of_another_size_leaves_the_others_in_pieces(monkeypatch):
    layers = [keras.layers.Conv2D(3, 3), keras.layers.GlobalMaxPooling2D()]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers, keras.layers.Softmax()])
    small = "repeat(12, brightness(uniform(0.5, 1)))"
    options = {
        "normalize": "unit",
        "image_size": 8,
        "resize": "stretch",
        "interpolation": "nearest",
    }
    options |= {"views": f"{small}, size(16)", "runtime": "tensorflow", "precision": "float32"}
    image = noise(1, 8, 8, 3)
    views = np.concatenate(viewed(small, image, jit=False)), image.repeat(2, 1).repeat(2, 2)
    expected = np.concatenate([model(one / 255) for one in views]).mean(0)

    whole = viewer.Viewer.__call__
    counts = []
    monkeypatch.setattr(viewer, "_MOST_VALUES", 1000)
    monkeypatch.setattr(
        viewer.Viewer, "__call__", lambda *given: counts.append(len(given[2])) or whole(*given)
    )
    found = tfpipe.Predictor(model, **options)(image[0])["output"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert set(counts) == {1}
