"""Extraction outside a plan, in this process, for a command that needs a few features now."""

import math
from collections.abc import Sequence
from functools import partial

from anchorprobe.running.estimate import Estimate
from anchorprobe.running.hardware import refuse_long_work_without_gpu
from anchorprobe.running.team import together
from anchorprobe.steps.extraction import extract_family, seconds_of_works
from anchorprobe.steps.keeping import keep_defaults, keep_inputs
from anchorprobe.steps.speeds import Speeds
from anchorprobe.study.models.run import Run
from anchorprobe_core.data.manifest import Images
from feature_cache.missing import Work, missing_work
from feature_cache.request import Features


def extract_missing(run: Run, features: Features, parts: Sequence[Images]) -> None:
    keep_inputs(run, features)
    for family in ({request: parts} for request in features.requests if parts):
        if works := missing_work(family):
            from anchorprobe_core.runtime.devices import warn_of_unused_gpu

            with together():
                refuse_long_work_without_gpu(partial(_estimate, run, works))
                warn_of_unused_gpu()
                keep_defaults(run.study)
                extract_family(run, family)


def _estimate(run: Run, works: list[Work]) -> Estimate:
    with Speeds() as speeds:
        return Estimate(seconds_of_works(run.study, works, math.inf, speeds))
