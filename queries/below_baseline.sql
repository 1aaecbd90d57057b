-- Which models are no more accurate than always predicting the majority class?
-- Each model is taken at its best threshold. To judge the one that ships, give only that in --thresholds.
-- Per: model
-- Default: --thresholds all
-- Parameter: margin = 0, the lead in accuracy that still counts as failing
SELECT model, max(accuracy) AS best_accuracy, max(majority_accuracy) AS baseline_accuracy
FROM sweep
GROUP BY model
HAVING max(accuracy - majority_accuracy) <= $margin
ORDER BY model NULLS LAST
