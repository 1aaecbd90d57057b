-- Which threshold gives each model its best F1?
-- Of thresholds that tie, the one that flags the fewest rows is taken.
-- Per: model
-- Default: --thresholds all
SELECT model, threshold, f1, precision, recall, flag_rate
FROM sweep
QUALIFY row_number() OVER (PARTITION BY model ORDER BY f1 DESC NULLS LAST, flag_rate, threshold DESC) = 1
ORDER BY model NULLS LAST
