"""The sentences of a paper's caption. A table is read apart from its report, so they say all that moves its numbers."""

from collections import defaultdict

from anchorprobe.report.tables import Row, distinct, select, with_and
from anchorprobe.task.metrics import METRICS
from anchorprobe_core.errors import counted, listing
from probe.method import kinds


def heads(parts: list[Row], cells: list[Row]) -> str:
    """The commonest kind of head, and then who has another."""
    about = {part["name"]: part for part in parts}
    users: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for (evaluation, model), cell in {(cell["evaluation"], cell["model"]): cell for cell in cells}.items():
        # An overview's columns are named after their shots.
        shows_shots = "shots=" in model or (len(parts) > 1 and f"(shots={cell['shots']})" in evaluation)
        users[_head(cell, about[evaluation]["smallest_class"], shows_shots)].append((evaluation, model))
    usual, *others = sorted(users, key=lambda head: -len(users[head]))
    return usual + "".join(f"; for {_who(users[head], cells)}, of {head}" for head in others)


def _head(cell: Row, smallest_class: int, shows_shots: bool) -> str:
    head, shots = kinds()[cell["probe"]].called, cell["shots"]
    each = {"classes": " of each class", "multilabel": " of each label", "regression": ""}[cell["task"]]
    head = head.replace("classifier", "average") if cell["task"] == "regression" else head
    if shots and shots > smallest_class:
        return f"{head} on up to {counted(shots, 'image')}{each} (the smallest has {smallest_class:,})"
    return f"{head} on {counted(shots, 'image')}{each}" if shots and not shows_shots else head


def metric(parts: list[Row]) -> list[str]:
    """What its name leaves open."""
    found = []
    for part in parts:
        if part["task"] == "multilabel":
            found.append("It is a mean over the labels for which it is defined.")
        elif part["task"] == "regression" and len(labels := distinct(part["per_label"], "label")) > 1:
            found.append(f"It is a mean over {listing(labels, 4)}, wherever each is defined.")
        elif part["metric"] == "average_precision" and part["positive"]:
            found.append(f'The positive class is "{part["positive"]}".')
        elif part["metric"] in ("auroc", "average_precision") and not part["positive"]:
            found.append("It is a mean over the classes, each against the rest.")
        if METRICS[part["metric"]].is_of_order and any(cell["folds"] for cell in part["cells"]):
            high = ", so it runs high where a fold has few positives" if part["metric"] == "average_precision" else ""
            found.append(f"Each fold is scored on its own{high}.")
    return list(dict.fromkeys(found))


def _who(pairs: list[tuple[str, str]], cells: list[Row]) -> str:
    evaluations, models = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    if len(pairs) == len(models) * len(distinct(cells, "evaluation")):
        return listing(models, 6)
    if all((cell["evaluation"], cell["model"]) in pairs for cell in cells if cell["evaluation"] in evaluations):
        return listing(evaluations, 6)
    return listing((f"{model} in {evaluation}" for evaluation, model in pairs), 6)


def images(part: Row, cells: list[Row]) -> str:
    *fewer, most = sorted(distinct(cells, "n"))
    count = (f"{fewer[0]:,} to " if fewer else "") + counted(most, "image")
    return f"A domain is scored on {count}" + "".join(f"; {remark}" for remark in part["remarks"]) + "."


def remarks(parts: list[Row]) -> list[str]:
    """For several evaluations."""
    having: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for remark in part["remarks"]:
            having[remark].append(part["name"])
    return [f"In {listing(names, 6)}, {remark}." for remark, names in having.items()]


def absences(parts: list[Row]) -> list[str]:
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for part in parts:
        for model, why in part["absent"].items():
            found[f" of {part['name']}" if parts[1:] else "", why].append(model)
    return [
        f"{listing(models, 6)} {'are' if models[1:] else 'is'} left out{where}, since {why}."
        for (where, why), models in found.items()
    ]


def coverage(cells: list[Row]) -> str:
    counts = sorted({len(distinct(select(cells, model=model), "seed")) for model in distinct(cells, "model")} - {1})
    seeds, draws = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:]))), max(row["draws"] for row in cells)
    covered = [
        "groups of images" if any(row["n_groups"] < row["n"] for row in cells) else "images",
        *([f"{seeds} pretraining seeds"] if seeds else []),
        *([f"{draws} draws of the shots"] if draws > 1 else []),
        *(["resamples of the training images"] if any(row["refits"] for row in cells) else []),
    ]
    return f"± is the half-width of a 95% interval over {with_and(covered)}."


def intervals(models: dict[str, Row], cells: list[Row]) -> list[str]:
    notes, trained = [coverage(cells)], [cell for cell in cells if models[cell["model"]]["trained"]]
    if len(distinct(trained, "seed")) == 1:
        notes.append("Each model was trained once, so it does not cover training.")
    if len(distinct(cells, "model")) > 1:
        notes.append("Bold marks the best mean, not a significant difference.")
    return notes


def severities(part: Row) -> str:
    """What a severity's mean is over."""
    sources = "every source on " if len(distinct(part["cells"], "source")) > 1 else ""
    clean = {cell["target"] for cell in part["cells"] if cell["severity"] is None}
    own = ", whether or not the source holds the clean domain" if len(clean) > 1 else ""
    return f"A severity is the mean of {sources}every corrupted domain of that level{own}."
