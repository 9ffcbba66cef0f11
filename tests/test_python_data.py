import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests import samples
from tests.data_files import pixels
from tfpipe.config.data import DataOptions
from tfpipe.data import labels
from tfpipe.data.opening import open_source
from tfpipe.errors import InputError

IMAGES = samples.noise(5, 9, 13, 3)
LABELS = np.array([2, 0, 1, 1, 2])
ONE_HOT = np.eye(3, dtype=np.float32)[LABELS]
slices = tf.data.Dataset.from_tensor_slices


def read(data, labelled=True, limit=None):
    """The images and their classes, in the order that they come in."""
    source = open_source(DataOptions(data=data, limit=limit), labelled=labelled)
    elements = list(source.read(np.arange(len(source))).as_numpy_iterator())
    images = np.stack([element["item"] for element in elements])
    if not labelled:
        return images, None
    if source.is_stream:
        return images, labels.class_numbers(np.stack([one["label"] for one in elements]), 3, 0)
    return images, labels.classes(source, 3, None, 0)[0]


class Batches(keras.utils.PyDataset):
    def __init__(self, batch=lambda rows: (IMAGES[rows], LABELS[rows]), count=3, **options):
        super().__init__(**options)
        self.batch, self.count = batch, count

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, number):
        return self.batch(slice(number % 3 * 2, number % 3 * 2 + 2))


FORMS = {
    "PyDataset": Batches,
    "PyDataset in threads": lambda: Batches(lambda r: ([*IMAGES[r]], ONE_HOT[r]), workers=3),
    "PyDataset of dicts": lambda: Batches(lambda r: ({"pixels": IMAGES[r]}, {"y": LABELS[r]})),
    "arrays": lambda: (IMAGES, LABELS),
    "lists": lambda: (list(IMAGES), LABELS.tolist()),
    "tensors": lambda: (tf.constant(IMAGES), tf.constant(LABELS)),
    "a column of floats": lambda: (IMAGES, LABELS[:, None].astype(float)),
    "one-hot": lambda: (IMAGES, ONE_HOT),
    "smoothed": lambda: (IMAGES, ONE_HOT * 0.7 + 0.1),
    "names": lambda: (IMAGES, np.array(["cat", "dog", "eel"])[LABELS]),
    "objects": lambda: (IMAGES, np.array(["cat", "dog", "eel"], object)[LABELS]),
    "data set": lambda: slices((IMAGES, LABELS)),
    "batched": lambda: slices((IMAGES, LABELS)).batch(2),
    "batched one-hot": lambda: slices((IMAGES, ONE_HOT)).batch(3),
    "unbatched one-hot": lambda: slices((IMAGES, ONE_HOT)),
    "as in TFDS": lambda: slices({"id": LABELS + 9, "image": IMAGES, "label": LABELS}),
    "named input": lambda: slices(({"pixels": IMAGES}, {"kind": LABELS})).batch(2),
}


@pytest.mark.parametrize("form", FORMS)
def test_images_keep_their_labels(form):
    images, classes = read(FORMS[form]())
    np.testing.assert_array_equal(images, IMAGES, strict=True)
    np.testing.assert_array_equal(classes, LABELS)


@pytest.mark.parametrize("wrap", [tuple, slices, lambda pair: slices(pair).batch(2)])
def test_grey_float_images_keep_their_values(wrap):
    grey = IMAGES[..., 0] / 100 - 1
    images, _ = read(wrap((grey, LABELS)))
    np.testing.assert_array_equal(images, grey[..., None].astype(np.float32), strict=True)


@pytest.mark.parametrize("wrap", [np.array, slices, lambda images: slices((images, LABELS))])
def test_images_without_labels(wrap):
    np.testing.assert_array_equal(read(wrap(IMAGES), labelled=False)[0], IMAGES)


def test_a_limit_ends_an_endless_data_set():
    assert read(slices((IMAGES, LABELS)).repeat().batch(2), limit=7)[1].tolist() == [*LABELS, 2, 0]


def test_a_py_dataset_without_labels_or_without_end():
    for data in (Batches(), Batches(IMAGES.__getitem__)):
        np.testing.assert_array_equal(read(data, labelled=False)[0], IMAGES)
    assert read(Batches(count=None), limit=7)[1].tolist() == [*LABELS, 2, 0]


def test_a_py_dataset_that_fails_says_where():
    data = Batches(lambda rows: {0: (IMAGES, LABELS), 4: (IMAGES, LABELS)}[rows.start])
    source = open_source(DataOptions(data=data), labelled=True)
    with pytest.raises(InputError, match=r"^Batch 1 of the data set failed: KeyError: 2$"):
        pixels(source, (9, 13))


def unshaped(image, label):
    return tf.io.decode_png(tf.io.encode_png(image)), label


WRONG = {
    r"no weights": lambda: Batches(lambda r: (IMAGES[r], LABELS[r], LABELS[r])),
    r"2 images, but 5 labels": lambda: Batches(lambda r: (IMAGES[r], LABELS)),
    r"for ever\.": lambda: Batches(count=None),
    r"Make a list of an iterator": lambda: iter(IMAGES),
    r"as a tuple": lambda: IMAGES,
    r"5 images, but labels of shape \(4,\)": lambda: (IMAGES, LABELS[:4]),
    r"Images of several sizes": lambda: ([IMAGES[0], IMAGES[1, 1:]], [0, 1]),
    r"Labels of several sizes": lambda: (IMAGES[:2], [[0], [0, 1]]),
    r"not uint8 of shape \(9, 13, 3\)": lambda: (IMAGES[0], np.zeros(9)),
    r"must be numbers": lambda: ([None], [0]),
    r"image 0 has the label 3.*--label_offset=-1": lambda: (IMAGES, LABELS + 1),
    r"label 0\.5": lambda: (IMAGES, LABELS / 4),
    r"not one-hot": lambda: (IMAGES, 1 - ONE_HOT),
    r"shape \(5, 2\), but the model has 3": lambda: (IMAGES, ONE_HOT[:, :2]),
    r"must yield \(image, label\)": lambda: slices(IMAGES),
    r"a dict with those keys": lambda: slices({"x": IMAGES, "y": LABELS}),
    r"decoded images": lambda: slices((["a.png"], [0])),
    r"ensure_shape": lambda: slices((IMAGES, LABELS)).map(unshaped),
    r"repeats for ever": lambda: slices((IMAGES, LABELS)).repeat(),
    r"is empty": lambda: slices((IMAGES, LABELS)).take(0),
}


@pytest.mark.parametrize("cause", WRONG)
def test_wrong_data_names_its_cause(cause):
    with pytest.raises(InputError, match=cause):
        read(WRONG[cause]())


def test_a_shuffled_float_data_set_scores_as_the_model_does(pets):
    one_hot = np.eye(len(samples.CLASSES))[pets.labels]
    data = slices((pets.images / 255, one_hot)).shuffle(60, seed=0).batch(7)
    results = tfpipe.evaluate(
        pets.model, data, precision="float32", runtime="tensorflow", quiet=True
    )
    own = pets.flip_mean()[np.arange(60), pets.labels]
    assert results.examples == 60
    assert results.metrics["nll"] == pytest.approx(-np.log(own).mean(), rel=1e-4)
