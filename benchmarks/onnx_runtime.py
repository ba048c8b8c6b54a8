"""The CPU's fast path beside the plain module and ONNX Runtime, in fp32. It needs onnxruntime and onnxscript."""

import tempfile
from importlib import import_module
from pathlib import Path

import torch

from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.runtime.allocator import keeping_freed_memory
from anchorprobe_core.runtime.devices import CPU
from benchmarks.measure import side_by_side
from benchmarks.passes import SWIN, VIT
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings

BACKBONES = ("resnet50", "efficientnet_b0", "mobilenetv3_large_100", SWIN, VIT)
IMAGES = 32
PEERS_BATCHES = (1, 8)
"""It gets the better."""


@torch.no_grad()
def compare(name: str, folder: Path) -> None:
    backbone = build.create(ModelCard(backbone=name, preprocessing=Preprocessing(image_size=224)))
    extractor, x, runtime = (
        Extractor(backbone, FeatureSettings(), None, CPU),
        torch.randn(IMAGES, 3, 224, 224),
        import_module("onnxruntime"),
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    sessions = {}
    for rows in PEERS_BATCHES:
        file = folder / f"{name}-{rows}.onnx"
        torch.onnx.export(extractor.readouts, (x[:rows],), file, input_names=["x"], verbose=False)
        sessions[rows] = runtime.InferenceSession(file, options)
    assert extractor.freeze()
    ours = x.contiguous(memory_format=torch.channels_last)
    works = [
        lambda: extractor.model(ours),
        lambda: [extractor.readouts(part) for part in ours.split(extractor.rows)],
        *(
            lambda rows=rows: [sessions[rows].run(None, {"x": part.numpy()}) for part in x.split(rows)]
            for rows in sessions
        ),
    ]
    frozen, plain, *peers = side_by_side(3, *works)
    rates = (
        f"{label} {IMAGES / took:.1f}"
        for label, took in (("ours", frozen), ("plain", plain), ("ONNX Runtime", min(peers)))
    )
    print(f"{name}, images/s: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, keeping_freed_memory():
        for backbone in BACKBONES:
            compare(backbone, Path(scratch))
