"""What each evaluation has found, in a plain sentence."""

from anchorprobe.report.tables import MARKS, Row, by_evaluation, interval, main_means, percent, select, with_and
from anchorprobe_core.errors import listing

_PLACES = {"OOD": "Out of distribution", "ID": "In distribution"}
_PREDICATES = {
    "better": ("is better", "are better", "than"),
    "worse": ("is worse", "are worse", "than"),
    "no detectable difference": ("shows no detectable difference", "show no detectable difference", "from"),
}
_NAMED = 3


def answers(results: Row) -> list[str]:
    parts = by_evaluation(results)
    failed = " Arms that have failed are left out." if results["failures"] else ""
    return [(f"{name}: " if len(parts) > 1 else "") + _answer(part) + failed for name, part in parts.items()]


def _answer(part: Row) -> str:
    means = {row["model"]: row for row in main_means(part)}
    first = next(iter(means.values()))
    compared = select(part["comparisons"], scope=first["scope"])
    judged = [row for row in compared if row["verdict"]]
    if not judged:
        finding = _of_best(list(means.values()), bool(compared))
    elif len(compared) == 1:
        finding = _of_one(compared[0])
    else:
        finding = _of_several(compared, means)
    caveats = [note for column, (_, note) in MARKS.items() if any(row[column] for row in means.values())]
    if select(compared, holds_for="these runs only"):
        caveats.insert(0, "With one seed, this holds for these runs only.")
    return " ".join([f"{_PLACES[first['setting']]}, {finding}.", *caveats])


def _of_best(means: list[Row], is_compared: bool) -> str:
    fair = [row for row in means if row["score_unseen"] is not None]
    if not fair:
        return "every scored image was seen, so there is no verdict"
    if is_compared:
        return "there is no verdict, since too few independent images are unseen by both arms"
    best = max(fair, key=lambda row: row["score_unseen"])
    finding = f"{best['model']} scores {percent(best['score_unseen'])} ± {percent(best['half_width_unseen'])}%"
    return finding + " on unseen images" * best["images_seen"] + ", the highest of the rest" * (len(means) > 1)


def _of_one(row: Row) -> str:
    model, baseline = row["model"], row["baseline"]
    both = f"{percent(row['score_unseen'])}% against {percent(row['baseline_score_unseen'])}%"
    if row["verdict"] in ("better", "worse"):
        return f"{model} is {row['verdict']} than {baseline} by {interval(row)[1:]} points ({both})"
    return f"no difference is detectable between {model} and {baseline}: {interval(row)} points ({both})"


def _of_several(compared: list[Row], means: dict[str, Row]) -> str:
    clauses: list[str] = []
    baseline = compared[0]["baseline"]
    for verdict, (one, many, link) in _PREDICATES.items():
        rows = sorted(select(compared, verdict=verdict), key=lambda row: -abs(row["difference"]))
        named = [f"{row['model']} ({interval(row)} points)" for row in rows]
        against = "" if clauses else f" {link} {baseline}, which scores {percent(means[baseline]['score_unseen'])}%"
        if len(rows) > _NAMED:
            furthest = f", most of all {named[0]}" if verdict in ("better", "worse") else ""
            clauses.append(f"{len(rows)} arms {many}{against}{furthest}")
        elif rows:
            clauses.append(f"{with_and(named)} {many if len(rows) > 1 else one}{against}")
    if unjudged := [row["model"] for row in compared if not row["verdict"]]:
        clauses.append(f"too few images are unseen for a verdict on {listing(unjudged, _NAMED)}")
    return "; ".join(clauses)
