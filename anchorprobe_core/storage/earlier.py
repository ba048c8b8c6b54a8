"""Files of earlier releases, read as today's. No other reader knows what they lack."""

from collections.abc import Collection
from typing import Any

_LACKING: dict[str, dict[str, Any]] = {
    "export": {"witness": None, "pixel_range": [0, 65535]},
    "results": {
        **{name: [] for name in ("answers", "landscapes", "inference", "files", "safety")},
        **{name: [] for name in ("ranking", "pairs", "caveats", "changes", "earlier_seeds", "per_label", "subgroups")},
        "checksums": {},
        "verdict": {"ranks": False},
    },
    "training-state": {"owes_validation": False},
}
_BY_ACCURACY = {"task": "classes", "metric": "accuracy", "point": 0.01}


def completed_document(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    if kind == "results" and "summary" in content and "ranking" not in content:
        for name in ("cells", "summary"):
            content[name] = [row | _BY_ACCURACY | {"score": row["accuracy"]} for row in content[name]]
    return content | {name: value for name, value in _LACKING.get(kind, {}).items() if name not in content}


def completed_header(kind: str, header: dict[str, Any], arrays: Collection[str]) -> dict[str, Any]:
    """Of a safetensors file that holds these `arrays`."""
    if kind == "head" and "kind" not in header:
        header = header | {"kind": "linear" if "coef" in arrays else "knn", "made_from": None}
    return {"task": "classes"} | header if kind == "head" or "label" in arrays else header
