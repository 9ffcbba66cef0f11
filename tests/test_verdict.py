import pytest

import tfpipe
from tfpipe.report import verdict


@pytest.mark.parametrize(
    ("gain", "p_value", "opening"),
    [
        (0.02, 0.001, "TTA helps"),
        (-0.02, 0.001, "TTA hurts"),
        (0.02, 0.2, "TTA does not clearly"),
        (-2e-5, 0.001, "TTA makes next to no difference"),
    ],
)
def test_the_verdict_is_plain(gain, p_value, opening):
    comparison = {"metric": "top1", "gain": gain, "p_value": p_value, "interval": [0, 0]}
    summary = {"comparison": comparison, "views": ["identity", "hflip"], "mean_views": 2}
    assert verdict.gain_sentence(summary).startswith(opening)


def test_a_score_at_chance_is_called_so(pets):
    right, shuffled = (
        tfpipe.evaluate(pets.model, (pets.images / 255, labels), views="identity").summary
        for labels in (pets.labels, pets.labels[::-1])
    )
    assert verdict.cautions(right) == []
    assert "at chance" in verdict.cautions(shuffled)[0]
