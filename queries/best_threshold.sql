-- Which threshold gives each model its best F1?
-- Of thresholds that tie, the highest is taken, which flags the fewest rows.
-- Per: model
-- Default: --thresholds all
SELECT model, threshold, f1, precision, recall, flag_rate
FROM sweep
QUALIFY row_number() OVER (PARTITION BY model ORDER BY f1 DESC NULLS LAST, threshold DESC) = 1
ORDER BY model NULLS LAST
