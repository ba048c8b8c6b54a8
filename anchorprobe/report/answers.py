"""What each evaluation has found, in a plain sentence."""

from anchorprobe.report.tables import MARKS, Row, by_evaluation, interval, main_means, percent, score, select, with_and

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
    if not compared:
        best = max(means.values(), key=lambda row: row["accuracy"])
        finding = f"{best['model']} scores {score(best)}%" + (", the highest of the rest" if len(means) > 1 else "")
    elif len(compared) == 1:
        finding = _of_one(compared[0], means)
    else:
        finding = _of_several(compared, means)
    caveats = [note for column, (_, note) in MARKS.items() if any(row[column] for row in means.values())]
    if select(compared, holds_for="these runs only"):
        caveats.insert(0, "With one seed, this holds for these runs only.")
    return " ".join([f"{_PLACES[first['setting']]}, {finding}.", *caveats])


def _of_one(row: Row, means: dict[str, Row]) -> str:
    model, baseline = row["model"], row["baseline"]
    both = f"{percent(means[model]['accuracy'])}% against {percent(means[baseline]['accuracy'])}%"
    if row["verdict"] in ("better", "worse"):
        return f"{model} is {row['verdict']} than {baseline} by {interval(row)[1:]} points ({both})"
    return f"no difference is detectable between {model} and {baseline}: {interval(row)} points ({both})"


def _of_several(compared: list[Row], means: dict[str, Row]) -> str:
    clauses: list[str] = []
    baseline = compared[0]["baseline"]
    for verdict, (one, many, link) in _PREDICATES.items():
        rows = sorted(select(compared, verdict=verdict), key=lambda row: -abs(row["difference"]))
        named = [f"{row['model']} ({interval(row)} points)" for row in rows]
        against = "" if clauses else f" {link} {baseline}, which scores {percent(means[baseline]['accuracy'])}%"
        if len(rows) > _NAMED:
            furthest = f", most of all {named[0]}" if verdict in ("better", "worse") else ""
            clauses.append(f"{len(rows)} arms {many}{against}{furthest}")
        elif rows:
            clauses.append(f"{with_and(named)} {many if len(rows) > 1 else one}{against}")
    return "; ".join(clauses)
