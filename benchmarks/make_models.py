"""Writes a hub's model as ONNX, for the OpenVINO script: python make_models.py ADDRESS FILE."""

import json
import sys
from pathlib import Path

import torch

name, path = sys.argv[1].removeprefix("hf://"), Path(sys.argv[2])
if name.startswith("timm/"):
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    fraction, mean, deviation = map(model.pretrained_cfg.get, ("crop_pct", "mean", "std"))
else:
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name, return_dict=False)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    fraction = getattr(processor, "crop_pct", None) or 1
    mean, deviation = processor.image_mean, processor.image_std
example, axes = torch.zeros(5, 3, 224, 224), {"images": {0: "batch"}}
torch.onnx.export(
    model.eval(), example, path, dynamo=False, input_names=["images"], dynamic_axes=axes
)
about = {"crop_fraction": fraction, "mean": mean, "deviation": deviation}
path.with_suffix(".json").write_text(json.dumps(about))
