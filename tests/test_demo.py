from itertools import combinations

import numpy as np
import sklearn.datasets
from sklearn.utils import Bunch

from tfpipe import demo


def test_the_parts_share_no_digit_and_no_column_of_a_photo(monkeypatch):
    # With no ink, and photos whose pixels spell their column, an image tells where it was cut.
    blank = Bunch(images=np.zeros((1797, 8, 8)), target=np.zeros(1797, int))
    columns = np.arange(640)
    photo = np.tile(np.stack([columns // 256, columns % 256, 0 * columns], -1), (427, 1, 1))
    monkeypatch.setattr(sklearn.datasets, "load_digits", lambda: blank)
    monkeypatch.setattr(sklearn.datasets, "load_sample_images", lambda: Bunch(images=[photo]))
    used = []
    for part in (demo.TRAINING, demo.VALIDATION, demo.TEST):
        pixels, _, digits = demo.blend(part)
        used.append((set(digits), set(np.unique(pixels[:, 0] @ [256, 1, 0]))))
    for one, other in combinations(used, 2):
        assert not one[0] & other[0]
        assert not one[1] & other[1]
