"""A caller's own `torch.nn.Module`."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

import tfpipe
from tests import deployed, workers
from tests.loaded import outputs
from tests.samples import noise, predictions
from tests.subjects import UNIT, softmax
from tfpipe import imports
from tfpipe.config.commands import EvaluateOptions
from tfpipe.engine.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_callers_module_is_scored_in_eval_mode_and_left_as_it_was():
    module = deployed.torch_net(is_map=False)
    expected = deployed.in_torch(module)(UNIT)
    before = {name: value.clone() for name, value in module.train().state_dict().items()}
    np.testing.assert_allclose(outputs(module, UNIT), expected, atol=1e-4)
    assert module.training
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())


def test_a_module_that_branches_on_its_input_is_not_traced():
    class Branching(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) * (5 if images.max() > 2 else 1)

    images = np.concatenate([np.tile(UNIT, (4, 1, 1, 1)), UNIT[:1] * 3])
    results = tfpipe.predict(Branching(), images, views="identity", batch_size=1, outputs="logits")
    assert results.runtime == "torch"
    last = float(predictions(results)[-1]["confidence"])
    assert last == pytest.approx(softmax(images[-1].mean((0, 1)) * 5).max(), abs=1e-2)


class RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_state_dict_is_loaded_but_no_pickle_runs():
    trained = deployed.torch_net(is_map=False, seed=4)
    torch.save({"model": {f"module.{k}": v for k, v in trained.state_dict().items()}}, "w.pt")
    torch.save({"model": RunsCode()}, "bad.pt")

    def score(weights):
        return outputs(lambda: deployed.torch_net(is_map=False), UNIT, weights=weights)

    np.testing.assert_allclose(score("w.pt"), deployed.in_torch(trained)(UNIT), atol=1e-4)
    with pytest.raises(tfpipe.InputError, match="more than tensors"):
        score("bad.pt")
    assert not Path("ran").exists()


def test_a_module_takes_the_arrays_channels():
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 9 * 13, 7))
    images = noise(23, 9, 13, 4) / np.float32(255)
    labels = deployed.in_torch(module)(images).argmax(1)
    assert tfpipe.evaluate(module, (images, labels), views="identity").metrics["top1"] == 1


def test_a_module_that_disagrees_with_itself_is_refused():
    class Careless(torch.nn.Module):
        def forward(self, images):
            return torch.nn.functional.dropout(images.flatten(1)[:, :7] * 5)

    with pytest.raises(tfpipe.InputError, match="other outputs each time"):
        tfpipe.predict(Careless(), UNIT)


def test_a_grey_module_gets_one_channel_even_if_it_reshapes_its_input(pets):
    class Grey(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.reshape(-1, 9 * 13))

    for module in (Grey(117, 7), torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(117, 7))):
        options = EvaluateOptions.of(pets.options | {"model": module, "image_size": (9, 13)})
        assert make_plan(options, labelled=True).pipeline.models[0].canvas.channels == 1


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="PyTorch's CPU builds lack it")
def test_a_users_module_may_import_triton_after_tensorflow():
    process = workers.fork(imports.load, "triton")
    process.join(120)
    assert process.exitcode == 0
