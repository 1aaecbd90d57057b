-- What share of the positives is in the top 10% of the scores, the top 20%, and so on?
-- Each row is the threshold that flags the most within its decile. Tied scores can skip a decile.
-- Per: model
-- Default: --thresholds all
WITH deciles AS (
    -- The small term keeps rounding from pushing exactly 30% into the fourth decile.
    SELECT
        model,
        CAST(ceil(flag_rate * 10 - 1e-12) AS INTEGER) AS decile,
        threshold,
        flag_rate,
        recall,
        precision,
        lift
    FROM sweep
    WHERE flag_rate > 0
)
SELECT *
FROM deciles
QUALIFY row_number() OVER (PARTITION BY model, decile ORDER BY flag_rate DESC, threshold) = 1
ORDER BY model NULLS LAST, decile
