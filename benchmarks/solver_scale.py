"""A tuned probe at DomainNet's size. Arguments: multiples of its 120,906 rows to try, such as 1 10."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import DRY_RUN, peak_memory, seconds
from probe import LinearProbe

ROWS, CLASSES = (3000, 10) if DRY_RUN else (120_906, 345)
SPECTRUM = np.loadtxt(Path(__file__).with_name("spectrum.txt"), dtype=np.float32)


def synthetic(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian classes, with the real features' between-class and within-class variance along each axis."""
    rng = np.random.default_rng(0)
    between, within = np.sqrt(SPECTRUM.T)
    rotation = np.linalg.qr(rng.standard_normal((768, 768)))[0].astype(np.float32)
    centres = between * rng.standard_normal((CLASSES, 768), np.float32)
    rng = np.random.default_rng(seed)
    X, y = np.empty((rows, 768), np.float32), rng.integers(CLASSES, size=rows)
    for start in range(0, rows, 8192):
        labels = y[start : start + 8192]
        # A fifth of the images look like another class; Gaussian classes alone are far too easy.
        looks = np.where(rng.random(len(labels)) < 0.2, (labels + rng.integers(1, 6, len(labels))) % CLASSES, labels)
        X[start : start + 8192] = (
            centres[looks] + within * rng.standard_normal((len(labels), 768), np.float32)
        ) @ rotation
    return X, y


def main(multiples: list[float]) -> None:
    LinearProbe().fit(*synthetic(3000, 3))  # So that loading libraries is not timed.
    for multiple in multiples:
        (X, y), model = synthetic(round(multiple * ROWS), 1), LinearProbe()
        with peak_memory() as memory:
            took = seconds(lambda model=model, X=X, y=y: model.fit(X, y))
        accuracy = model.score(*synthetic(20_000, 2))
        print(
            f"{len(X):,} rows: {took:.1f} s, peak {max(memory) / 1e9:.2f} GB, C {model.C_:.2g}, accuracy {accuracy:.1%}"
        )


if __name__ == "__main__":
    main([float(argument) for argument in sys.argv[1:]] or [1])
