"""Times tfpipe beside its peers. docs/performance.md has the set-up and the figures."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, altered, compare, measure, resampled, script, tfpipe

TEN_SHIFTS = "(identity, shift_pixels([-2, 2], [-2, 2])) * flip"
# The loaders resize differently, which changes some of 200 photos' answers.
PHOTO_TOLERANCE = 0.06
# With the photos to time each on. On fewer, a ResNet-50 stays in float32 to keep its nll.
MODELS = {
    "timm/resnet18.a1_in1k": 400,
    "timm/resnet50.a1_in1k": 1600,
    "timm/efficientnet_b0.ra_in1k": 600,
    "timm/mobilenetv3_large_100.ra_in1k": 1000,
    "timm/mobilenetv2_100.ra_in1k": 800,
    "timm/densenet121.ra_in1k": 200,
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": 400,
    "timm/convnext_tiny.fb_in1k": 100,
    "microsoft/resnet-50": 1600,
    "timm/regnety_002.pycls_in1k": 1000,
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": 1000,
}


class Suites:
    def __init__(self, flags, scratch):
        self.flags, self.scratch, self.rounds = flags, Path(scratch), flags.rounds
        data = flags.data.resolve()
        self.cifar = {
            "model": f"{data}/cifar10/resnet8.h5",
            "data": f"{data}/cifar10/test",
            "normalize": "none",
            "views": "affine5",
        }
        self.photos = {
            "model": "hf://timm/resnet18.a1_in1k",
            "data": f"{data}/photos/images",
            "class_names": f"{data}/photos/classes.txt",
            "views": "affine5",
        }

    def _with(self, task, count):
        folder = tempfile.mkdtemp(dir=self.scratch)
        return {**task, "data": resampled(task["data"], folder, count)}

    def _timm(self, task):
        return script("tuned timm", "tuned_timm.py", {**task, "batch": 4}, self.flags.torch_python)

    def _stock(self, task):
        batch = 4 if "class_names" in task else 16
        return script("stock TensorFlow", "stock.py", {**task, "batch": batch})

    def _stage(self, name, stage, task, **environment):
        return script(name, "stages.py", {**task, "stage": stage}, **environment)

    def photos_affine5(self):
        task = self._with(self.photos, 400)
        peers = [self._stock(task), self._timm(task)]
        contenders = [tfpipe("tfpipe", task), *peers]
        compare("ResNet-18, affine5", contenders, self.rounds, tolerance=PHOTO_TOLERANCE)

    def cifar_affine5(self):
        task = self.cifar
        peers = [self._stock(task)]
        compare("CIFAR-10, affine5", [tfpipe("tfpipe", task), *peers], self.rounds, tolerance=0.003)

    def _adaptive(self, title, task, peer, tolerance):
        own = [tfpipe("adaptive", {**task, "adaptive": True}), tfpipe("all views", task)]
        compare(title, [*own, peer(task)], self.rounds, tolerance=tolerance)

    def photos_adaptive(self):
        data = altered(self.photos["data"], self.scratch / "altered", range(1000))
        task = {**self.photos, "data": data, "views": "ten_crop"}
        self._adaptive(
            "ResNet-18, ten crops", task, lambda task: self._openvino(task, "bf16"), PHOTO_TOLERANCE
        )

    def cifar_adaptive(self):
        task = {**self.cifar, "views": TEN_SHIFTS}
        self._adaptive("CIFAR-10, ten views", task, self._stock, 0.003)

    def small_runs(self):
        for title, task in (("100 photos", self.photos), ("100 CIFAR-10 images", self.cifar)):
            task = self._with(task, 100)
            compare(title, [tfpipe("tfpipe", task), self._stock(task)], self.rounds)

    def stages(self):
        task = self._with(self.photos, 2000)
        addons = script("Addons", "addons_warp.py", {"batch": 4}, self.flags.addons_python)
        compare("The warp, in views", [self._stage("tfpipe", "warp", task), addons], self.rounds)
        loaders = [
            self._stage("tfpipe", "decode", task),
            script("timm's loader", "timm_loader.py", task, self.flags.torch_python),
            self._stage("tfpipe, warm cache", "cached", task),
        ]
        compare("Decode and resize", loaders, self.rounds)

    def _openvino(self, task, precision):
        path = self.flags.peer_models / f"{task['model'].rpartition('/')[2]}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            maker = [self.flags.torch_python, ROOT / "benchmarks/make_models.py"]
            subprocess.run([*maker, task["model"], path], check=True, capture_output=True)
        job = {**task, "peer_model": str(path.resolve()), "precision": precision}
        return script(f"script, {precision}", "openvino_script.py", job, self.flags.torch_python)

    def _beside_openvino(self, name, count, views):
        task = {**self._with(self.photos, count), "model": f"hf://{name}", "views": views}
        # The script's rate is steady, so where it is slow it gets each photo once.
        theirs = {**task, "data": self.photos["data"]} if count > 1000 else task
        peers = [self._openvino(theirs, precision) for precision in ("bf16", "f32")]
        title, contenders = f"{name}, {views}, {count} photos", [tfpipe("tfpipe", task), *peers]
        compare(title, contenders, self.rounds, tolerance=PHOTO_TOLERANCE)

    def models(self):
        for name in self.flags.models:
            self._beside_openvino(name, MODELS.get(name, 400), "affine5")

    def few_views(self):
        for name in ("timm/resnet18.a1_in1k", "timm/mobilenetv3_large_100.ra_in1k"):
            for views in ("identity", "flip"):
                self._beside_openvino(name, 1000, views)

    def whole_process(self):
        task, cache = self._with(self.photos, 300), self.scratch / "cache"
        cached = tfpipe("converted model in the cache", {**task, "cache_dir": cache})

        def keep_only_the_model():
            for folder in set(cache.glob("*-v*")) - set(cache.glob("models-*")):
                shutil.rmtree(folder)

        cached.after = keep_only_the_model
        measure(cached)
        contenders = [tfpipe("tfpipe", task), cached, self._openvino(task, "bf16")]
        compare("ResNet-18, affine5, 300 photos", contenders, self.rounds)


def main():
    names = [name for name in vars(Suites) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has cifar10/ and photos/")
    parser.add_argument("--torch_python", default=str(ROOT / ".venv-peers/bin/python"))
    parser.add_argument("--addons_python", default=str(ROOT / ".venv-addons/bin/python"))
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="for the suite `models`")
    parser.add_argument("--peer_models", type=Path, default=ROOT / ".venv-peers/models")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--suites", nargs="+", choices=names, default=names)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        suites = Suites(flags, scratch)
        for name in flags.suites:
            getattr(suites, name)()


if __name__ == "__main__":
    main()
