"""`analyze --run` starts quickly, as it imports no TensorFlow."""

import os
import subprocess
import sys

import numpy as np

import tfpipe
from tests import pages, samples
from tests.analyses import noisy_labels, save

SCRIPT = """
import sys
from tfpipe.cli.main import execute
assert execute(["analyze", "--run=pets", "--output_dir=out", "--coverage=0.8"]) == 0
assert execute(["analyze", "--run=multilabel", "--target_sensitivity=0.8"]) == 0
assert execute(["analyze", "--run=regression"]) == 0
assert not {"tensorflow", "keras", "sklearn"} & sys.modules.keys()
"""


def test_each_task_and_the_report_need_no_tensorflow(pets):
    tfpipe.evaluate(**pets.options, save_outputs=True, output_dir="pets")
    save(*noisy_labels(60), "multilabel", "multilabel")
    values = np.random.default_rng(0).normal(size=(60, 3, 1)).astype(np.float32)
    save(values, values.mean(1), "regression", "regression")
    environment = os.environ | {"PYTHONPATH": str(samples.ROOT)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    page = pages.report(tfpipe.Results.load("out"))
    assert len(page.figure(pets.ids[0]).images()) == 2
    assert page.figure("Confidently wrong").images()
