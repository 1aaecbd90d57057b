-- Which cases does each model decide differently from the baseline, and how many of them are positive?
-- baseline_flagged is null for the cases that the baseline did not score.
-- Per: model
-- Needs: --threshold
-- Needs: --id
-- Parameter: baseline = champion, the model that is in use
-- Baseline: $baseline
WITH baseline AS (
    SELECT case_number, flagged AS baseline_flagged
    FROM decisions
    WHERE CAST(model AS TEXT) = CAST($baseline AS TEXT)
),
others AS (
    SELECT model, case_number, flagged, positive, weight
    FROM decisions
    WHERE CAST(model AS TEXT) IS DISTINCT FROM CAST($baseline AS TEXT)
)
SELECT
    model,
    baseline_flagged,
    flagged,
    sum(weight) AS "rows",
    sum(CASE WHEN positive THEN weight WHEN NOT positive THEN 0 END) AS positives,
    sum(CASE WHEN positive THEN weight ELSE 0 END)
        / nullif(sum(CASE WHEN positive IS NULL THEN 0 ELSE weight END), 0) AS positive_rate
FROM others LEFT JOIN baseline USING (case_number)
GROUP BY model, baseline_flagged, flagged
ORDER BY model NULLS LAST, baseline_flagged NULLS LAST, flagged
