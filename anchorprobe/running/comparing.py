"""Answering a question that came without a config, and saving the config that did."""

import io
import json
from dataclasses import replace

from ruamel.yaml import YAML

from anchorprobe.config.experiment import Experiment, load_experiment
from anchorprobe.report.replacing import replace_config
from anchorprobe.running.division import Jobs
from anchorprobe.running.runner import perform
from anchorprobe.steps.importing import import_missing
from anchorprobe.study.proposal import Question, proposal
from anchorprobe.study.study import Study
from anchorprobe_core.runtime.ranks import is_main
from anchorprobe_core.runtime.terminal import say

CONFIG_FILE = "compare.yaml"
_HEAD = "# What `anchorprobe compare` ran. Copy it, add models or evaluations, and give it to `anchorprobe run`.\n"
_LIVE = '# A live module is not saved: put a factory such as "mynet.py:build" in its place.\n'


def answer(question: Question, jobs: Jobs = 1, debug: bool = False) -> Study:
    config, choices = proposal(question)
    study = Study(replace(load_experiment(config, called="compare"), choices=tuple(choices)))
    study.data.open()
    file = study.experiment.output / CONFIG_FILE
    if is_main():
        import_missing(study.runs())  # First, so that a misspelt model leaves the earlier config in place.
        replace_config(file, _as_yaml(study.experiment))
    say(f"the config is {file}")
    perform(study, study.runs(), jobs=jobs, debug=debug)
    return study


def _as_yaml(experiment: Experiment) -> bytes:
    yaml = YAML(typ="safe", pure=True)
    yaml.width, yaml.representer.sort_base_mapping_type_on_output = 1000, False
    yaml.dump(json.loads(experiment.text), text := io.StringIO())
    return (_HEAD + (_LIVE if any(arm.is_live for arm in experiment.arms.values()) else "") + text.getvalue()).encode()
