"""`cutline backtest`: the periods, and for each model and segment how the goal fared."""

from cutline.cli.session import Session
from cutline.columns import BEST, CELLS, FINAL, KEPT, REVIEW_THRESHOLD, UNLABELLED
from cutline.results.blocks import KeyedTable, about_group
from cutline.verbs.backtest import backtest_of, plan_backtest
from cutline.verbs.backtest.record import records_of

_MOST_RECORDS = 20


def run_backtest(session: Session) -> None:
    output = session.output
    plan = plan_backtest(session.predictions, **session.arguments)
    table = backtest_of(plan).collect()
    session.finish(table)
    keys = plan.predictions.keys.names
    session.keys = keys

    records = records_of(table, plan)
    sentences = [
        about_group(record.group, list(record.group), " ".join(record.sentences()))
        for record in records[:_MOST_RECORDS]
    ]
    if len(records) > _MOST_RECORDS:
        sentences.append(f"… and {len(records) - _MOST_RECORDS:,} more models and segments.")
    if not output.for_people:
        session.notes(sentences)
        output.write(table)
        return

    # People see the goal's own figures, unless they asked for others.
    objective = plan.objective.name
    metrics = plan.choice.metrics if "metrics" in session.flags else plan.goal_metrics
    figures = ["threshold", REVIEW_THRESHOLD, *CELLS[:3], *(metric.name for metric in metrics), "held"]
    figures += [BEST + objective, KEPT + objective, FINAL]
    if UNLABELLED in table and table[UNLABELLED].sum():
        figures.append(UNLABELLED)
    shown = [name for name in dict.fromkeys([*keys, *figures]) if name in table]
    output.show([KeyedTable(table[shown], keys), *sentences])
