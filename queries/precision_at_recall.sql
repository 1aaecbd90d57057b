-- What is each model's best precision at a minimum recall?
-- A model that reaches the floor at no threshold keeps its row, with nulls.
-- Per: model
-- Default: --thresholds all
-- Parameter: min_recall = 0.9, the share of the positives that must be found
WITH best AS (
    SELECT model, threshold, precision, recall, flag_rate
    FROM sweep
    WHERE recall >= $min_recall
    QUALIFY row_number() OVER (
        PARTITION BY model ORDER BY precision DESC NULLS LAST, recall DESC, flag_rate, threshold DESC
    ) = 1
)
SELECT models.model, threshold, precision, recall, flag_rate
FROM (SELECT DISTINCT model FROM sweep) AS models
LEFT JOIN best ON models.model IS NOT DISTINCT FROM best.model
ORDER BY models.model NULLS LAST
