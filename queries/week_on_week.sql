-- In which weeks did a model's ROC AUC drop from the week before?
-- A week with no rows, or with a single class, is passed over: previous_period is the last that has a value.
-- beyond_noise says whether the drop is more than the two weeks' intervals allow for.
-- Per: model and period
-- Needs: --time
-- Default: --every 1w
-- Parameter: min_drop = 0, above which a drop is shown
WITH weeks AS (
    SELECT
        model,
        period,
        "rows",
        roc_auc,
        lag(period) OVER (PARTITION BY model ORDER BY period) AS previous_period,
        lag(roc_auc) OVER (PARTITION BY model ORDER BY period) AS previous_roc_auc,
        roc_auc_high - roc_auc AS margin,
        lag(roc_auc - roc_auc_low) OVER (PARTITION BY model ORDER BY period) AS previous_margin
    FROM summary
    WHERE period IS NOT NULL AND roc_auc IS NOT NULL
)
SELECT
    model,
    period,
    "rows",
    roc_auc,
    previous_period,
    previous_roc_auc,
    previous_roc_auc - roc_auc AS roc_auc_drop,
    previous_roc_auc - roc_auc > sqrt(margin * margin + previous_margin * previous_margin) AS beyond_noise
FROM weeks
WHERE previous_roc_auc - roc_auc > $min_drop
ORDER BY model NULLS LAST, period
