"""What a legend can say of the area under a sweep's curve. Between a grid's thresholds, it is not known."""

import polars as pl

from cutline.charts.frames import SERIES

_TP, _FP, _FN, _TN = (pl.col(cell).cast(pl.Float64) for cell in ("tp", "fp", "fn", "tn"))
_DECIMALS = 3


def roc_areas(frame: pl.DataFrame) -> dict[int, str]:
    """By series, from the highest threshold down. The rows between two thresholds may come in any order."""
    recall, fpr = ((hits / (hits + misses)).append(pl.lit(1.0)) for hits, misses in ((_TP, _FN), (_FP, _TN)))
    rise, run = (rate - rate.shift(fill_value=0) for rate in (recall, fpr))
    areas = frame.group_by(SERIES).agg(
        area=(run * (recall - rise / 2)).sum(), slack=(run * rise / 2).sum(), is_whole=_has_every_score()
    )
    texts = {}
    for series, area, slack, is_whole in areas.filter(pl.col("area").is_not_nan()).iter_rows():
        if slack < 10**-_DECIMALS / 2:
            texts[series] = f"AUC {area:.{_DECIMALS}f}"
        elif is_whole:  # The slack is then from tied scores, which count half, unless rows were filtered out.
            texts[series] = f"AUC ≈ {area:.{_DECIMALS}f}"
        else:
            texts[series] = f"AUC {area:.{_DECIMALS}f} ± {slack:.{_DECIMALS}f} on this grid"
    return texts


def _has_every_score() -> pl.Expr:
    """As under `all`: one infinite end, and from flagging nothing, more rows at each step."""
    flagged = _TP + _FP
    is_rising = (flagged.first() == 0) & (flagged.diff().drop_nulls() > 0).all()
    return is_rising & (pl.col("threshold").is_infinite().sum() == 1) & ((_FN + _TN).last() == 0)
