"""`{seed}` in the name of weights or features, for models that were trained elsewhere."""

import glob
import os
import re

SEED = "{seed}"


def filled(name: str, seed: int) -> str:
    return name.replace(SEED, str(seed))


def seeds_on_disk(name: str) -> set[int]:
    """Those for which it is a file or a folder. There are none for a name on the hub."""
    first, *rest = os.path.expanduser(name).split(SEED)
    paths = glob.glob("[0-9]*".join(map(glob.escape, [first, *rest])))
    pattern = re.escape(first) + r"(0|[1-9][0-9]*)" + r"(?:\1)".join(map(re.escape, rest))
    return {int(found[1]) for path in paths if (found := re.fullmatch(pattern, path))}
