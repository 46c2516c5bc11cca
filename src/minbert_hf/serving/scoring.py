"""`evaluate`: a model's scores on labelled rows."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from minbert_hf.evaluation.caveats import caveat_for_table
from minbert_hf.evaluation.record import RunRecord, read_seen
from minbert_hf.evaluation.report import ERRORS_FILE, evaluate_table
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.model.predictor import Predictor
from minbert_hf.recipes.sections import Columns
from minbert_hf.serving.choosing import tasks_to_score
from minbert_hf.storage.slugs import slugs
from minbert_hf.tables.sources import open_input
from minbert_hf.tables.writers import TABLE_SUFFIXES, check_output

logger = logging.getLogger(__name__)

Summary = dict[str, Any]


def evaluate(model: str | Path, rows: Any, task: str | Sequence[str] | None = None, **options: Any) -> Summary:
    """Score a model on labelled rows.

    Args:
        model: A folder or a Hub repo.
        rows: A file, a DataFrame, a `datasets.Dataset`, or `hub:ORG/NAME[/SUBSET]:SPLIT`.
        task: One name or several. By default, every task that has a column of its name.
        options: `report`, `range`, `columns`, `encoding`, `sheet`, `header` and `device`, as for `scores_by_task`.

    Returns:
        The counts and the metrics of one task. Of several, those of each under its name.
    """
    return as_one(scores_by_task(model, rows, [task] if isinstance(task, str) else task, **options))


def as_one(summaries: dict[str, Summary]) -> Summary:
    """The only one of the `summaries`, or else all by task."""
    first, *others = summaries.values()
    return summaries if others else first


def scores_by_task(
    model: str | Path,
    rows: Any,
    names: Sequence[str] | None,
    report: str | Path | None = None,
    range: tuple[float, float] | None = None,
    columns: Mapping[str, str | None] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    header: bool = True,
    device: str | None = None,
) -> dict[str, Summary]:
    """As `evaluate` for the tasks of these `names`, but always by task.

    Args:
        report: A folder for plots, the worst errors and confidence intervals.
        range: The rows' own lowest and highest score.
        columns: The names of `text`, `text_pair` and `label`, if they are not usual ones.
        encoding: Of a text file.
        sheet: Of a workbook that has several tables.
        header: If false, a file's first row is data.
        device: As for `Predictor.from_pretrained`.
    """
    for role in (columns or {}).keys() - Columns.model_fields.keys():
        raise MinBertError(f"`columns` has no key {role!r}. {suggest(role, Columns.model_fields)}")
    named = Columns(**columns or {})
    with open_input(rows, named, encoding, sheet, header) as table:
        predictor = Predictor.from_pretrained(model, device)
        seen = read_seen(model)
        evaluations = evaluate_table(predictor, tasks_to_score(predictor, names, table, named), table, named, range)

    source = str(rows) if isinstance(rows, str | Path) else ""
    if caveat := caveat_for_table(predictor.config, RunRecord.read(Path(model)), source):
        logger.info(caveat)
    if not names and len(evaluations) == 1 < len(predictor.tasks):
        logger.info(f"Scoring: {next(iter(evaluations))}")
    summaries = {name: evaluation.summary(seen) for name, evaluation in evaluations.items()}
    if report:
        for name, slug in slugs(evaluations).items():
            folder = Path(report) if len(evaluations) == 1 else Path(report, slug)
            check_output(folder / ERRORS_FILE, source, TABLE_SUFFIXES)
            evaluations[name].write_report(summaries[name], folder)
    return summaries
