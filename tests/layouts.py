"""The same pictures, written as each kind of source keeps them."""

import csv
import gzip
import io
import json
import pickle
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
from ruamel.yaml import YAML

from tests.making import picture


class Sample(NamedTuple):
    split: str
    label: int
    name: str
    """Of its class."""
    number: int
    pixels: np.ndarray

    @property
    def png(self):
        from PIL import Image

        Image.fromarray(self.pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    @property
    def path(self):
        return f"{self.split}/{self.name}/{self.number:03d}.png"


def samples(names=("ant", "bee", "cow"), each=5, splits=("train", "test")):
    rng = np.random.default_rng(0)
    rows = [(split, label, name) for split in splits for label, name in enumerate(names) for _ in range(each)]
    return [Sample(*row, number, np.asarray(picture(rng, row[1], side=32))) for number, row in enumerate(rows, 1)]


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def by_split(rows):
    return {split: [row for row in rows if row.split == split] for split in dict.fromkeys(row.split for row in rows)}


def names_of(rows):
    return list(dict.fromkeys(row.name for row in rows))


def write_tar(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if str(path).endswith(".tar") else "w:gz") as tar:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))


def advised(error, *answers):
    """Each setting that a message gives in backticks, with `answers` typed in place of its <blanks>."""
    text = str(error)
    for answer in answers:
        text = re.sub(r"<(column|split|folder|table|class)>", str(answer), text, count=1)
    return [YAML(typ="safe").load(f"{{{one}}}") for one in re.findall(r"`(\w+: [^`]+)`", text)]


def folders(rows):
    for row in rows:
        put(f"data/{row.path}", row.png)
    return {"kind": "folders", "root": "data"}


def pattern(rows):
    for row in rows:
        put(f"data/{row.split}_pictures/{row.name}.{row.number:03d}.png", row.png)
    return {"kind": "folders", "root": "data", "pattern": "{split}_pictures/{class}.*.png"}


def lists(rows):
    for split, own in by_split(rows).items():
        put(f"data/{split}.txt", "".join(f"{row.path} {row.label}\n" for row in own))
    return folders(rows) | {"kind": "lists"}


def domainnet(rows):
    for split, own in by_split(rows).items():
        put(f"data/data_{split}.txt", "".join(f"{row.path} {row.label}\n" for row in own))
    return folders(rows) | {"kind": "domainnet"}


def table(rows):
    folders(rows)
    with open("data/labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *((row.path, row.name, row.split) for row in rows)])
    return {"kind": "table", "path": "data/labels.csv"}


def parquet_table(rows):
    import pandas as pd

    pd.read_csv(table(rows)["path"]).to_parquet("data/labels.parquet")
    return {"kind": "table", "path": "data/labels.parquet"}


def metadata(rows):
    folders(rows)
    for split, own in by_split(rows).items():
        lines = "".join(f"{row.path.partition('/')[2]},{row.name}\n" for row in own)
        put(f"data/{split}/metadata.csv", "file_name,label\n" + lines)
    return {"kind": "table", "path": "data"}


def shards(rows, suffix="tar"):
    for split, own in by_split(rows).items():
        for number, some in enumerate((own[:4], own[4:])):
            members = [(f"{r.number}.{kind}", x) for r in some for kind, x in (("png", r.png), ("cls", str(r.label)))]
            write_tar(f"data/{split}-{number:04d}.{suffix}", members)
    put("names.txt", "\n".join(names_of(rows)))
    return {"kind": "hub", "path": "data", "label_names": "names.txt"}


def packed_shards(rows):
    return shards(rows, "tar.gz")


def parquet(rows):
    import pandas as pd

    Path("data").mkdir(exist_ok=True)
    for split, own in by_split(rows).items():
        columns = {"image": [{"bytes": row.png, "path": row.path} for row in own], "label": [row.name for row in own]}
        pd.DataFrame(columns).to_parquet(f"data/{split}.parquet")
    return {"kind": "hub", "path": "data"}


def idx(rows):
    for split, own in by_split(rows).items():
        arrays = {"images-idx3": np.stack([row.pixels for row in own]), "labels-idx1": np.uint8([r.label for r in own])}
        for name, array in arrays.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            prefix = {"train": "train", "test": "t10k"}[split]
            put(f"data/{prefix}-{name}-ubyte.gz", gzip.compress(header + array.tobytes()))
    put("names.txt", "\n".join(names_of(rows)))
    return {"kind": "idx", "root": "data", "label_names": "names.txt"}


def _torchvision(name):
    return {"kind": "torchvision", "name": name, "root": "data"}


def _batch(path, rows, key):
    data = np.stack([row.pixels.transpose(2, 0, 1).ravel() for row in rows])
    put(path, pickle.dumps({"data": data, key: [row.label for row in rows], "coarse_labels": [0] * len(rows)}, 2))


def cifar10(rows):
    train, test = by_split(rows).values()
    for number, places in enumerate(np.array_split(range(len(train)), 5), 1):
        _batch(f"data/cifar-10-batches-py/data_batch_{number}", [train[place] for place in places], "labels")
    _batch("data/cifar-10-batches-py/test_batch", test, "labels")
    put("data/cifar-10-batches-py/batches.meta", pickle.dumps({"label_names": names_of(rows)}))
    return _torchvision("CIFAR10")


def cifar100(rows):
    for split, own in by_split(rows).items():
        _batch(f"data/cifar-100-python/{split}", own, "fine_labels")
    put("data/cifar-100-python/meta", pickle.dumps({"fine_label_names": names_of(rows), "coarse_label_names": ["x"]}))
    return _torchvision("CIFAR100")


def _with_val(rows):
    """Their val split is the first two rows over again."""
    return by_split(rows) | {"val": rows[:2]}


def flowers102(rows):
    for row in rows:
        put(f"data/flowers-102/jpg/image_{row.number:05d}.jpg", row.png)
    numbers = {split: [row.number for row in own] for split, own in _with_val(rows).items()}
    sets = {"trnid": numbers["train"], "valid": numbers["val"], "tstid": numbers["test"]}
    scipy.io.savemat("data/flowers-102/setid.mat", sets)
    scipy.io.savemat("data/flowers-102/imagelabels.mat", {"labels": [row.label + 1 for row in rows]})
    return _torchvision("Flowers102")


def stanford_cars(rows):
    put("data/stanford_cars/devkit/README.txt", "-")
    files = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for split, own in by_split(rows).items():
        for row in own:
            put(f"data/stanford_cars/cars_{split}/{row.number:05d}.jpg", row.png)
        notes = np.array([(r.label + 1, f"{r.number:05d}.jpg") for r in own], [("class", "O"), ("fname", "O")])
        scipy.io.savemat(f"data/stanford_cars/{files[split]}", {"annotations": notes})
    scipy.io.savemat("data/stanford_cars/devkit/cars_meta.mat", {"class_names": np.array(names_of(rows), object)})
    return _torchvision("StanfordCars")


def dtd(rows):
    for split, own in _with_val(rows).items():
        for row in own:
            put(f"data/dtd/dtd/images/{row.name}/{row.number}.jpg", row.png)
        put(f"data/dtd/dtd/labels/{split}1.txt", "".join(f"{row.name}/{row.number}.jpg\n" for row in own))
    return _torchvision("DTD")


def food101(rows):
    for split, own in by_split(rows).items():
        for row in own:
            put(f"data/food-101/images/{row.name}/{row.number}.jpg", row.png)
        listed = {name: [f"{name}/{row.number}" for row in own if row.name == name] for name in names_of(rows)}
        put(f"data/food-101/meta/{split}.json", json.dumps(listed))
    return _torchvision("Food101")


def pets(rows):
    for split, own in by_split(rows).items():
        for row in own:
            put(f"data/oxford-iiit-pet/images/{row.name}_{row.number}.jpg", row.png)
        lines = "".join(f"{row.name}_{row.number} {row.label + 1} 1 1\n" for row in own)
        put(f"data/oxford-iiit-pet/annotations/{split.replace('train', 'trainval')}.txt", lines)
    return _torchvision("OxfordIIITPet")


def aircraft(rows):
    base = "data/fgvc-aircraft-2013b/data"
    for split, own in _with_val(rows).items():
        for row in own:
            put(f"{base}/images/{row.number}.jpg", row.png)
        put(f"{base}/images_variant_{split}.txt", "".join(f"{row.number} {row.name}\n" for row in own))
    put(f"{base}/variants.txt", "\n".join(names_of(rows)))
    return _torchvision("FGVCAircraft")


OF_ARRAYS = [idx, cifar10, cifar100]
"""These hold pixels, and not files of images."""
WRITERS = [
    *(folders, pattern, lists, domainnet, table, parquet_table, metadata, shards, packed_shards, parquet),
    *(flowers102, stanford_cars, dtd, food101, pets, aircraft, *OF_ARRAYS),
]
