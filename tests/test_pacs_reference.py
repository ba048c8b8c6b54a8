"""The whole pipeline on real images and weights, against figures from plain timm and scikit-learn."""

import os
from pathlib import Path

import pytest

import anchorprobe
from tests.layouts import put, write_tar
from tests.making import ROOT, results


@pytest.mark.skipif("ANCHORPROBE_PACS" not in os.environ, reason="needs the PACS sample and the hub")
def test_pacs_matches_plain_timm_and_scikit_learn():
    overrides = [f"datasets.pacs.root={os.environ['ANCHORPROBE_PACS']}", "models.dinov2.follow=timm"]
    overrides += [f"models.{name}.{key}" for name in ("resnet18", "dinov2") for key in ("image_size=112", "crop_pct=1")]
    overrides.append("evaluations.pacs.probe={C: 0.01, normalize: none}")
    output = anchorprobe.run(ROOT / "configs/pacs.yaml", overrides)
    resnet = [95.24, 55.24, 31.90, 30.48, 38.10, 28.10, 45.71, 74.29]
    dinov2 = [98.57, 72.38, 63.33, 45.24, 74.29, 73.81, 70.95, 80.95]
    assert [100 * float(row["accuracy"]) for row in results(output)] == pytest.approx(resnet + dinov2, abs=1.5)


def write_pacs_as_others(given):
    """The lists' images in their order, as folders, a pattern tree, a table and shards."""
    table = ["Image;Category;Style;Part"]
    for file in sorted(given.glob("*_*.txt")):
        domain, _, split = file.stem.rpartition("_")
        paths = list(map(Path, file.read_text().split()[::2]))
        for path in paths:
            put(f"folders/{domain}/{split}/{path.parent.name}/{path.name}", (given / path).read_bytes())
            put(f"pattern/{split}/pictures/{domain}/{path.parent.name}.{path.name}", (given / path).read_bytes())
            table.append(f"{path};{path.parent.name};{domain};{split}")
        for start in range(0, len(paths), 100):
            members = [
                member
                for path in paths[start : start + 100]
                for member in (
                    (str(path), (given / path).read_bytes()),
                    (str(path.with_suffix(".cls")), path.parent.name),
                )
            ]
            write_tar(f"shards/{domain}-{split}-{start:06d}.tar", members)
    put("labels.csv", "\r\n".join(table))
    return {
        "folders": {"kind": "folders", "root": "folders"},
        "pattern": {"kind": "folders", "root": "pattern", "pattern": "{split}/pictures/{domain}/{class}.*.*"},
        "table": {"kind": "table", "path": "labels.csv", "root": str(given), "domain_column": "Style"},
        "shards": {"kind": "hub", "path": "shards"},
    }


@pytest.mark.skipif("ANCHORPROBE_PACS" not in os.environ, reason="needs the PACS sample and the hub")
def test_pacs_gives_the_same_results_from_every_kind_of_source():
    given = Path(os.environ["ANCHORPROBE_PACS"])
    sources = {"lists": {"kind": "lists", "root": str(given)}, **write_pacs_as_others(given)}
    models = {"floor": {"weights": "pixels"}, "resnet": {"weights": "timm/resnet18.a1_in1k", "image_size": 56}}
    found = {}
    for name, source in sources.items():
        config = {"output": f"out-{name}", "datasets": {"pacs": source}, "models": models}
        output = anchorprobe.run(config | {"evaluations": {"e": {"dataset": "pacs"}}})
        found[name] = [results(output, table) for table in ("summary", "comparisons", "per_class")]
    assert len(found["lists"][0]) == 2 * (16 + 2)
    assert [name for name in found if found[name] != found["lists"]] == []
