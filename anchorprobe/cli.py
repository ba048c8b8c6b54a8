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
app.add_typer(data := typer.Typer(no_args_is_help=True), name="data", help="Get data sets.")
app.add_typer(cache := typer.Typer(no_args_is_help=True), name="cache", help="Look after the feature cache.")

Config = Annotated[Path, Argument(help="The experiment file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as pretrain.epochs=5.")]
Processes = Annotated[int | None, Option(min=1, help="Processes on this machine; by default, one for each GPU.")]
JobsOption = Annotated[
    int | None, Option("--jobs", min=1, help="Units to run side by side; by default, small ones on a CPU's cores.")
]
OnlyModel = Annotated[str | None, Option(help="Only this model, or this arm of a sweep.")]
OnlySeed = Annotated[int | None, Option(help="Only this seed.")]
Debug = Annotated[bool, Option("--debug", help="Stop at the first error, with its traceback.")]
Verbose = Annotated[bool, Option("--verbose", help="Print every step, choice and table, and not just the answer.")]
ConfigOrCache = Annotated[Path, Argument(help="An experiment file, or a cache folder.")]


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
    """Run a whole toy study on built-in digits, with no download."""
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
            help="Weights, file.py:function, features.npz or pixels.",
        ),
    ],
    more_data: Annotated[
        list[str] | None, Option("--data", metavar="DATA", help="Another data set; the models are ranked over all.")
    ] = None,
    image_size: Annotated[int | None, Option(min=1, help="For every model; by default each has its own.")] = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Fit on all domains but one; by default on each alone.")
    ] = False,
    shots: Annotated[str | None, Option(help="Images of each class to fit on, such as 1,5,all.")] = None,
    metric: Annotated[
        str | None, Option(help="Such as accuracy, auroc or mae; by default it follows from the training labels.")
    ] = None,
    probe: Annotated[
        str | None, Option(help="Heads to try, of linear,knn,zero_shot,attentive. The first decides the ranking.")
    ] = None,
    output: Annotated[Path | None, Option(help="runs/<the data's name> by default.")] = None,
    data_key: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A key of each data set, such as on_unreadable=skip.")
    ] = None,
    no_thumbnails: Annotated[bool, Option("--no-thumbnails", help="Show only file names in examples.html.")] = False,
    jobs: JobsOption = None,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Compare models on your data, with no config."""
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
    @app.command(name, help=summary)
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


_stage_command("run", "Do whatever the report still needs, then write it.")
_stage_command("import", "Fetch and copy the weights that the models are, or start from.")
_stage_command("pretrain", "Train the models, resuming any that were interrupted.")
_stage_command("extract", "Cache the features that are missing.")
_stage_command("probe", "Fit and score the heads.")
_stage_command("measure", "Compute the landscapes and inference times that the evaluations ask for.")
_stage_command("report", "Write the results, tables, figures and page.")


@app.command()
def submit(
    config: Config,
    overrides: Overrides = None,
    partition: Annotated[str | None, Option(help="The cluster's default if unset.")] = None,
    gpus: Annotated[
        str | None, Option(help="For each pretraining, in all: 8, or a100:8. By default one a node, if it has any.")
    ] = None,
    nodes: Annotated[int, Option(min=1, help="For each pretraining.")] = 1,
    cpus: Annotated[
        int | None, Option(min=1, help="Cores for each process; by default a GPU's share of a node.")
    ] = None,
    time: Annotated[str | None, Option(help="Of each job, which is then requeued: 4:00:00, or 2-00.")] = None,
    sbatch: Annotated[list[str] | None, Option(help="Another option of sbatch, such as account=lab.")] = None,
) -> None:
    """Hand what is missing to SLURM, as jobs that survive pre-emption and time limits."""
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
        bool, Option("--near-duplicates", help="List the images that are copies of one picture.")
    ] = False,
    debug: Debug = False,
) -> None:
    """Validate the config and the data, and list the work still to do."""
    study = _study(config, overrides)
    from anchorprobe.commands.check import check

    check(study, decode=decode, by_class=classes, near_duplicates=near_duplicates)


@app.command()
def init(
    recipe: Annotated[str | None, Argument(help="Leave out to list the recipes.")] = None,
    to: Annotated[Path | None, Option(help="File to write; <recipe>.yaml by default.")] = None,
) -> None:
    """Write a shipped recipe as an experiment file to edit."""
    from anchorprobe.commands.init import list_recipes, write_recipe

    if recipe is None:
        list_recipes()
    else:
        write_recipe(recipe, to or Path(f"{recipe}.yaml"))


@app.command()
def export(
    config: Annotated[Path, Argument(help="The experiment file, or the output folder of `compare`.")],
    to: Annotated[Path, Option(help="A new folder.")],
    overrides: Overrides = None,
    model: Annotated[str | None, Option(help="By default, the best.")] = None,
    seed: Annotated[int | None, Option(help="The first by default.")] = None,
    evaluation: Annotated[str | None, Option(help="Needed if several ask different questions.")] = None,
    source: Annotated[str | None, Option(help="Needed if there are several; `all` fits on them together.")] = None,
    fold: Annotated[bool, Option("--fold", help="Fold the one reference in, for a stock timm ViT.")] = False,
) -> None:
    """Write a model with its head as one folder, for `predict` and `anchorprobe.load`."""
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
    """Print an exported model's answer for each image, as CSV."""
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
    """Say what a checkpoint is, its spread over references, and its entropy on masked input."""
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
    """After an upgrade, say whether a factory's stored work is still its own."""
    from anchorprobe.commands.factory import answer

    answer(pairs, same)


@data.command()
def download(
    name: Annotated[str, Argument(help="domainnet")],
    root: Annotated[Path, Option(help="Where to unpack it.")] = Path("data/domainnet"),
    domains: Annotated[list[str] | None, Option(help="Such as real,sketch; all six by default.")] = None,
    url: Annotated[str | None, Option(help="A mirror with the same files.")] = None,
) -> None:
    """Fetch, verify and unpack a data set."""
    from anchorprobe.commands.data import download_dataset

    download_dataset(name, root, domains, url)


@data.command()
def digits(root: Annotated[Path, Argument(help="Folder to write.")]) -> None:
    """Write the demo's three domains of digits."""
    from anchorprobe_core.data.digits import write_digits

    write_digits(root)


@cache.command("list")
def cache_list(where: ConfigOrCache) -> None:
    """List the stores of features and of resized pixels."""
    from anchorprobe.commands.cache import list_stores

    list_stores(where)


@cache.command()
def verify(where: ConfigOrCache) -> None:
    """Check every shard against its checksum."""
    from anchorprobe.commands.cache import verify

    verify(where)


@cache.command()
def prune(
    configs: Annotated[list[Path], Argument(help="Every experiment that uses the cache.")],
    yes: Annotated[bool, Option("--yes", help="Delete them.")] = False,
) -> None:
    """Show the stores that none of the experiments uses; with --yes, delete them."""
    from anchorprobe.commands.cache import prune

    prune(configs, delete=yes)


@cache.command("export")
def cache_export(
    config: Config,
    model: Annotated[str, Option()],
    dataset: Annotated[str, Option()],
    split: Annotated[str, Option()],
    to: Annotated[Path, Option(help="The npz file to write.")],
    overrides: Overrides = None,
    domain: str | None = None,
    seed: int = 0,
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
