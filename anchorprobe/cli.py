"""The command line. Each command imports what it needs, so that help and config errors come at once."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from anchorprobe.running.launcher import TERMINATED, exit_with_launcher, leave_ranks, tell
from anchorprobe_core.errors import Terminated, UserError
from anchorprobe_core.runtime.terminal import brief, say
from anchorprobe_core.versions import RELEASE

if TYPE_CHECKING:
    from anchorprobe.running.division import Jobs
    from anchorprobe.study.study import Study

app = typer.Typer(
    help="Does this backbone transfer better than that one, and is the difference real?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(data := typer.Typer(no_args_is_help=True), name="data", help="Download or write datasets.")
app.add_typer(
    cache := typer.Typer(no_args_is_help=True), name="cache", help="List, check, prune or export cached features."
)

Config = Annotated[Path, Argument(help="The config file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the config, such as pretrain.epochs=5.")
]
Processes = Annotated[int | None, Option(min=1, help="Processes that share a job; by default, one for each GPU.")]
JobsOption = Annotated[
    int | None, Option("--jobs", min=1, help="Jobs to run at the same time; by default, small ones share a CPU.")
]
OnlyModel = Annotated[str | None, Option(help="Only this model, or this setting of a sweep. Writes no report.")]
OnlySeed = Annotated[int | None, Option(help="Only this seed. Writes no report.")]
Debug = Annotated[bool, Option("--debug", help="Stop at the first error, with its traceback.")]
Verbose = Annotated[bool, Option("--verbose", help="Print every step, choice and table, and not just the answer.")]
ConfigOrCache = Annotated[Path, Argument(help="A config file, or a cache folder.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"anchorprobe {RELEASE}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _study(config: Path, overrides: Sequence[str] | None) -> "Study":
    from anchorprobe.config.experiment import load_experiment

    experiment = load_experiment(config, overrides or ())
    from anchorprobe.study.study import Study

    return Study(experiment)


def _jobs(given: int | None, processes: int | None = None) -> "Jobs":
    """Whoever counts the processes gets no more than those."""
    return given or (1 if processes else "auto")


@app.command()
def demo(
    overrides: Overrides = None,
    processes: Processes = None,
    jobs: JobsOption = None,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Train and compare toy models on built-in digits, with no download."""
    from anchorprobe.commands.demo import demo

    with brief(not verbose):
        demo(overrides or (), processes or 1, _jobs(jobs, processes), debug)


@app.command()
def compare(
    data: Annotated[str, Argument(help="A folder of images, lists or shards; a table; or a hub name.")],
    models: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]MODEL...",
            help="A hub or timm name, a weights file, file.py:function, features.npz, or pixels.",
        ),
    ],
    more_data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="Another dataset; the models are ranked over all.")
    ] = None,
    image_size: Annotated[
        int | None, Option(min=1, help="Input size for every model; by default, each has its own.")
    ] = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="With several domains: test on each, after fitting on the rest.")
    ] = False,
    shots: Annotated[str | None, Option(help="Images of each class to fit on, such as 1,5,all.")] = None,
    metric: Annotated[
        str | None, Option(help="Such as accuracy, auroc or mae; by default it follows from the training labels.")
    ] = None,
    probe: Annotated[
        str | None, Option(help="Probes to try, of linear,knn,zero_shot,attentive. The first decides the ranking.")
    ] = None,
    output: Annotated[Path | None, Option(help="Output folder; runs/<the data's name> by default.")] = None,
    data_key: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A dataset setting, such as group_column=patient. May be repeated."),
    ] = None,
    no_thumbnails: Annotated[bool, Option("--no-thumbnails", help="Show only file names in examples.html.")] = False,
    jobs: JobsOption = None,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Rank pretrained models on your data, with no config."""
    from anchorprobe.commands.compare import data_keys, shots_in
    from anchorprobe.commands.export_choice import export_command
    from anchorprobe.running.comparing import answer
    from anchorprobe.study.proposal import Question
    from anchorprobe_core.runtime.ranks import is_main

    given = [data_keys(place, data_key or ()) for place in (data, *(more_data or ()))]
    question = Question(
        given, models, image_size, leave_one_out, shots_in(shots), output, not no_thumbnails, metric, probe
    )
    with brief(not verbose):
        study = answer(question, _jobs(jobs), debug)
    if is_main() and (command := export_command(study)):
        say(f"to use the best model: {command}")


def _stage_command(name: str, summary: str) -> None:
    @app.command(name, help=summary, rich_help_panel=None if name == "run" else "The stages of `run`, one at a time")
    def command(
        config: Config,
        overrides: Overrides = None,
        processes: Processes = None,
        jobs: JobsOption = None,
        model: OnlyModel = None,
        seed: OnlySeed = None,
        verbose: Verbose = False,
        debug: Debug = False,
    ) -> None:
        study = _study(config, overrides)
        from anchorprobe.commands.run import run

        with brief(not verbose and name in ("run", "report") and model is None and seed is None):
            run(study, name, model, seed, processes, _jobs(jobs, processes), debug)


_stage_command("run", "Run an experiment and write its report. Finished work is skipped.")
_stage_command("import", "Download the pretrained weights that an experiment uses.")
_stage_command("pretrain", "Train the models, resuming any that were interrupted.")
_stage_command("extract", "Extract and cache the features that are missing.")
_stage_command("probe", "Fit the probes, and score them on the test images.")
_stage_command("measure", "Compute the landscapes and inference times that the evaluations ask for.")
_stage_command("report", "Write the report, CSV files, tables and figures.")


@app.command()
def submit(
    config: Config,
    overrides: Overrides = None,
    partition: Annotated[str | None, Option(help="The cluster's default if unset.")] = None,
    gpus: Annotated[
        str | None, Option(help="Total GPUs for each training, such as 8 or a100:8; by default, one a node.")
    ] = None,
    nodes: Annotated[int, Option(min=1, help="Nodes for each training.")] = 1,
    cpus: Annotated[
        int | None, Option(min=1, help="Cores for each process; by default a GPU's share of a node.")
    ] = None,
    time: Annotated[str | None, Option(help="Time limit, such as 4:00:00. A job that reaches it is requeued.")] = None,
    sbatch: Annotated[list[str] | None, Option(help="Another option of sbatch, such as account=lab.")] = None,
) -> None:
    """Run an experiment on SLURM, as jobs that survive pre-emption and time limits."""
    study = _study(config, overrides)
    from anchorprobe.cluster.resources import resources_for
    from anchorprobe.commands.submit import submit

    submit(study, resources_for(partition, gpus, nodes, cpus, time, sbatch or ()))


@app.command()
def check(
    config: Config,
    overrides: Overrides = None,
    decode: Annotated[bool, Option("--decode", help="Decode every image in full.")] = False,
    classes: Annotated[bool, Option("--classes", help="Count each class, however many there are.")] = False,
    near_duplicates: Annotated[
        bool, Option("--near-duplicates", help="List the images that are copies of each other.")
    ] = False,
    debug: Debug = False,
) -> None:
    """Check the config and the data, and estimate the work that is left."""
    study = _study(config, overrides)
    from anchorprobe.commands.check import check

    check(study, decode=decode, by_class=classes, near_duplicates=near_duplicates)


@app.command()
def init(
    recipe: Annotated[str | None, Argument(help="Leave out to list the recipes.")] = None,
    to: Annotated[Path | None, Option(help="File to write; <recipe>.yaml by default.")] = None,
) -> None:
    """Write a ready-made config to edit, or list them."""
    from anchorprobe.commands.init import list_recipes, write_recipe

    if recipe is None:
        list_recipes()
    else:
        write_recipe(recipe, to or Path(f"{recipe}.yaml"))


@app.command()
def export(
    config: Annotated[Path, Argument(help="The config file, or the output folder of `compare`.")],
    to: Annotated[Path, Option(help="A new folder.")],
    overrides: Overrides = None,
    model: Annotated[str | None, Option(help="The model to export; by default, the best.")] = None,
    seed: Annotated[int | None, Option(help="Its seed; by default, the first.")] = None,
    evaluation: Annotated[
        str | None, Option(help="The evaluation whose head to take; needed if they differ in data.")
    ] = None,
    source: Annotated[str | None, Option(help="The domain to fit the head on, if there are several; or `all`.")] = None,
    fold: Annotated[
        bool, Option("--fold", help="Turn an anchored ViT with one reference into a stock timm ViT.")
    ] = False,
) -> None:
    """Save a model with its head, for `predict` and `anchorprobe.load`."""
    from anchorprobe.commands.export import export
    from anchorprobe.commands.export_choice import chosen_probe, study_in

    export(chosen_probe(study_in(config, overrides or ()), model, seed, evaluation, source), to, fold)
    say(f"wrote {to}")


@app.command()
def predict(
    exported: Annotated[Path, Argument(help="A folder that `export` wrote.")],
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    factory: Annotated[str | None, Option(help="As in the config, for a model that has one.")] = None,
) -> None:
    """Print an exported model's prediction for each image, as CSV."""
    from anchorprobe.commands.predict import predict

    predict(exported, images, factory)


@app.command()
def inspect(
    weights: Annotated[str, Argument(help="A checkpoint folder or file, or a name as for `weights`.")],
    backbone: Annotated[str | None, Option(help="The timm name, for a bare timm state dict.")] = None,
    factory: Annotated[str | None, Option(help="As in the config, for weights of your own module.")] = None,
    part: Annotated[str | None, Option(help="Which backbone, of a file that holds several.")] = None,
    images: Annotated[Path | None, Option(help="Measure on these images, not the saved references.")] = None,
) -> None:
    """Describe a checkpoint and, if it is anchored, how it responds to references."""
    from anchorprobe.commands.inspect import describe
    from anchorprobe.config.merging import validated
    from anchorprobe_core.backbones.settings import WeightsSettings

    given = {"weights": weights, "backbone": backbone, "factory": factory, "part": part}
    for name, value in describe(validated(WeightsSettings, {"": given}), images).items():
        say(f"{name + ':':27}{value}")


@app.command()
def factory(
    pairs: Annotated[list[str], Argument(metavar="FOLDER=HASH...", help="As the message of `run` gives them.")],
    same: Annotated[bool, Option("--same/--changed", help="Whether the code is what the work was made with.")],
) -> None:
    """After a library upgrade, confirm whether your own model's code has changed."""
    from anchorprobe.commands.factory import answer

    answer(pairs, same)


@data.command()
def download(
    name: Annotated[str, Argument(help="domainnet")],
    root: Annotated[Path, Option(help="Where to unpack it.")] = Path("data/domainnet"),
    domains: Annotated[list[str] | None, Option(help="Such as real,sketch; all six by default.")] = None,
    url: Annotated[str | None, Option(help="A mirror with the same files.")] = None,
) -> None:
    """Fetch, verify and unpack a dataset."""
    from anchorprobe.commands.data import download_dataset

    download_dataset(name, root, domains, url)


@data.command()
def digits(root: Annotated[Path, Argument(help="Folder to write.")]) -> None:
    """Write the demo's three domains of digits."""
    from anchorprobe_core.data.digits import write_digits

    write_digits(root)


@cache.command("list")
def cache_list(where: ConfigOrCache) -> None:
    """List the cached features and resized images."""
    from anchorprobe.commands.cache import list_stores

    list_stores(where)


@cache.command()
def verify(where: ConfigOrCache) -> None:
    """Check every file of features against its checksum."""
    from anchorprobe.commands.cache import verify

    verify(where)


@cache.command()
def prune(
    configs: Annotated[list[Path], Argument(help="Every config that uses the cache.")],
    yes: Annotated[bool, Option("--yes", help="Delete them.")] = False,
) -> None:
    """Show what none of the configs needs from the cache; with --yes, delete it."""
    from anchorprobe.commands.cache import prune

    prune(configs, delete=yes)


@cache.command("export")
def cache_export(
    config: Config,
    model: Annotated[str, Option(help="Its name in the config.")],
    dataset: Annotated[str, Option(help="Its name in the config.")],
    split: Annotated[str, Option(help="train, val or test.")],
    to: Annotated[Path, Option(help="The npz file to write.")],
    overrides: Overrides = None,
    domain: Annotated[str | None, Option(help="Needed if the dataset has several.")] = None,
    seed: Annotated[int, Option(help="Which of a trained model's seeds.")] = 0,
    evaluation: Annotated[str | None, Option(help="Apply this evaluation's `features`.")] = None,
) -> None:
    """Write one split's features, labels and ids as an npz file."""
    from anchorprobe.api import features
    from anchorprobe.commands.cache import write_npz

    names: dict[str, Any] = {"model": model, "dataset": dataset, "split": split}
    write_npz(features(config, **names, domain=domain, seed=seed, evaluation=evaluation, overrides=overrides or ()), to)


@app.command(hidden=True)
def step(
    stage: str,
    config: Config,
    model: Annotated[list[str], Option()],
    seed: Annotated[list[int], Option()],
    overrides: Overrides = None,
    everything: bool = False,
    piece: bool = False,
    debug: Debug = False,
) -> None:
    """Private: what each process of a SLURM job runs, and with --piece each that `--processes` starts."""
    study = _study(config, overrides)
    from anchorprobe.running.order import Order
    from anchorprobe.running.runner import perform_piece, perform_step

    (perform_piece if piece else perform_step)(Order(stage, model, seed, everything).step(study))


def _status() -> int:
    try:
        app(prog_name="anchorprobe")
    except (UserError, OSError) as error:
        if "--debug" in sys.argv:
            raise
        tell("error", str(error))
        return 2
    except Terminated as stop:
        tell("stopped", str(stop))
        return TERMINATED
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def main() -> None:
    exit_with_launcher()
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default torch's threads spin so long for each other that one busy core slows a small model tenfold.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # What Apple's GPU has no kernel for is done by the CPU.
    gc.set_threshold(100_000)  # At Python's 700, collections take a fifth of the time of importing torch and timm.
    atexit.register(gc.freeze)  # Or the interpreter spends seconds of its exit on collecting torch's modules.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has a ± or a †.
    status = _status()
    leave_ranks(status)
    sys.exit(status)
