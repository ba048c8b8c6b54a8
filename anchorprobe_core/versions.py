"""What work was done with. This is stored as provenance, and is in no key."""

import platform
from functools import cache
from importlib.metadata import version

RELEASE = "0.2.0"
FRAMEWORKS = ("torch", "torchvision", "timm", "transformers")
_OTHERS = ("accelerate", "numpy", "scikit-learn", "pillow")


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in (*FRAMEWORKS, *_OTHERS)}
    return {"python": platform.python_version(), "anchorprobe": RELEASE, **libraries}
