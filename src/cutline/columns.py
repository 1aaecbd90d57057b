"""The names of the columns that several layers share."""

WORKING = "\x1f"  # No key may start with this control character.


def working(name: str) -> str:
    """The name of a column that stands beside users' keys while a result is made."""
    return WORKING + name


# Keys
CLASS = "class"  # Of each class against the rest.
FOLD = "fold"  # Of the folds that `choose` makes itself.
ACTUAL = "actual"  # With the next, the two classes of a cell of the full matrix.
PREDICTED = "predicted"
TOTAL_OVER = "total_over"  # Names the keys that a row adds up.

# Sums
BIN = "bin"  # Of a score: the number of thresholds at which it is flagged.
POSITIVE = "positive"  # Whether the cases are of the positive class.
FOLDS = "folds"  # The column with their number.
SPREAD = "_sd"  # After a metric's name: its standard deviation over the folds.
CASE_COST = "case cost"  # What a cost matrix makes of the actual and the predicted class.
LABEL_CELLS = ("labels tp", "labels fp", "labels fn", "labels tn")  # A case's own matrix, over its labels.
OVER_LABELS = "over labels, "  # Begins the name of a summand that is made from that matrix.
DISTANCE = "distance"  # Between the actual and the predicted class, in the order of the classes.
MARKER = "cutline_counts"  # Holds the description of stored counts, and marks a table as such.

# What metrics are computed from
CELLS = ("tp", "fp", "fn", "tn")
REVIEWED = (working("reviewed positives"), working("reviewed negatives"))  # The cells of a review zone.
# The rows that are flagged, reviewed and passed, with a label or not. A frame needs them if some have none.
LOADS = (working("all flagged"), working("all reviewed"), working("all passed"))
ROW_COST = working("row cost")  # The part of the cost that comes from columns.
PROBABILITIES = working("probabilities")  # Whether the model's scores can be read as such.
UNSCORED = working("unscored")  # The share of a group's cases that have no score, as the gate works it out.

# Figures
UNLABELLED = "unlabelled"
REVIEW_THRESHOLD = "review_threshold"  # The lower end of a review zone.
GAP = "optimality_gap"  # Under --require-total, by how much another choice could be better.
SCORE_SHIFT = "score_shift"
ALERT_KIND = "alert_kind"
MISSING = "missing"  # The kind of alert for rows or scores that did not arrive.
ALERT_ON = "alert_on"  # The figures that moved, with `ALERT_SEPARATOR` between them.
ALERT_SEPARATOR = "; "
ALERT_COLUMNS = ("alert", ALERT_KIND, ALERT_ON)
FINAL = "final"  # In `backtest`, whether all of a period's labels have had the time to come.

# After a metric's name
ENDS = ("_low", "_high")  # Of its interval.
BOUNDS = ("_min", "_max")  # Between which stored counts place it.

# Before a metric's name
HOLDOUT = "holdout_"  # On the held-out rows.
TOTAL = "total_"  # Under --require-total, on all of a model's segments.
UNCONSTRAINED = "unconstrained_"  # The same, without that condition.
ESTIMATED = "estimated_"  # In `monitor`, with no labels.
REFERENCE = "reference_"  # In `monitor` and `explain`, on the reference.
BEST = "best_"  # In `backtest`, with hindsight.
KEPT = "kept_"  # In `backtest`, had the first threshold been kept.

# Values
NO_LABEL_COLUMN = ""  # As `--label`: the rows have none yet.
RIGHT = "right"  # The positive class under `--top-class`.
WRONG = "wrong"
# A probability may pass 0 or 1 by this much, as a sum or a softmax in Float32 does. It then counts as 0 or 1.
ROUNDING = 1e-5
VAST = 1e140  # The largest weight or cost. The square of a sum of such still fits Float64.
