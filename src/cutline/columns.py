"""The names of the columns that several layers share."""

CELLS = ("tp", "fp", "fn", "tn")
BIN = "bin"  # Of a score: the number of thresholds at which it is flagged.
POSITIVE = "positive"  # Of a row of sums: whether its cases are of the positive class.
CLASS = "class"  # The key of each class against the rest.
FOLD = "fold"  # The key of the folds that `choose` makes itself.
ACTUAL, PREDICTED = "actual", "predicted"  # The two classes of a cell of the full matrix.
DISTANCE = "distance"  # Between those two, in the order of the classes.
TOTAL_OVER, UNLABELLED = "total_over", "unlabelled"
ENDS, BOUNDS = ("_low", "_high"), ("_min", "_max")  # After a metric's name: its interval, and its bounds.
HOLDOUT = "holdout_"  # Before a figure's name: its value on the held-out rows.
# Under --require-total: a figure of all of a model's segments, the same without it, and the bound.
TOTAL, UNCONSTRAINED, GAP = "total_", "unconstrained_", "optimality_gap"
ESTIMATED, REFERENCE = "estimated_", "reference_"  # Likewise, in `monitor`.
SCORE_SHIFT = "score_shift"
REVIEW_THRESHOLD = "review_threshold"  # The lower end of a review zone.
NO_LABEL_COLUMN = ""  # As `--label`: the rows have none yet.
MARKER = "cutline_counts"  # Holds the description of stored counts, and marks a table as such.
VAST = 1e140  # The largest weight or cost. The square of a sum of such still fits Float64.
WORKING = "\x1f"  # No key may start with this control character.


def working(name: str) -> str:
    """The name of a column that stands beside users' keys while a result is made."""
    return WORKING + name


PROBABILITIES = working("probabilities")  # Whether the model's scores can be read as such.
ROW_COST = working("row cost")  # The part of the cost that comes from columns.
# The rows that are flagged, reviewed and passed, with a label or not. A frame needs them if some have none.
LOADS = (working("all flagged"), working("all reviewed"), working("all passed"))
UNSCORED = working("unscored")  # The share of a group's cases that have no score, as the gate works it out.
REVIEWED = (working("reviewed positives"), working("reviewed negatives"))  # The cells of a review zone.
