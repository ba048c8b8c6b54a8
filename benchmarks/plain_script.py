"""What a researcher would write with timm and scikit-learn alone: `plain_script.py DATA SIZE MODEL...`.

It prints each model's accuracy, as the mean over every source and target of a dataset in lists.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, Dataset


class Listed(Dataset):
    def __init__(self, file: Path, size: int) -> None:
        self.root, self.rows = file.parent, [line.split() for line in file.read_text().splitlines()]
        self.transform = timm.data.create_transform(size, crop_pct=1.0, interpolation="bicubic")

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        name, label = self.rows[row]
        return self.transform(Image.open(self.root / name).convert("RGB")), int(label)


@torch.inference_mode()
def features(net: torch.nn.Module, file: Path, size: int) -> tuple[np.ndarray, np.ndarray]:
    values, labels = zip(*((net(x), y) for x, y in DataLoader(Listed(file, size), 64)), strict=True)
    return torch.cat(values).numpy(), torch.cat(labels).numpy()


def accuracy(name: str, root: Path, size: int) -> float:
    net = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    tests = [features(net, file, size) for file in sorted(root.glob("*_test.txt"))]
    scores = []
    for file in sorted(root.glob("*_train.txt")):
        tuned = LogisticRegressionCV(Cs=np.logspace(-4, 0, 9), cv=5, max_iter=1000, scoring="neg_log_loss")
        head = make_pipeline(StandardScaler(), tuned).fit(*features(net, file, size))
        scores += [np.mean(head.predict(values) == labels) for values, labels in tests]
    return float(np.mean(scores))


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    data, side, *names = sys.argv[1:]
    print(json.dumps({name: accuracy(name, Path(data), int(side)) for name in names}))
