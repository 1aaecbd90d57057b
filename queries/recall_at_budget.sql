-- What recall can each model reach if only a share of the rows can be reviewed?
-- A model that keeps to the budget at no threshold keeps its row, with nulls.
-- Per: model
-- Default: --thresholds all
-- Parameter: max_flag_rate = 0.01, the share of all rows that may be flagged
WITH best AS (
    SELECT model, threshold, recall, precision, flag_rate
    FROM sweep
    WHERE flag_rate <= $max_flag_rate
    QUALIFY row_number() OVER (PARTITION BY model ORDER BY recall DESC NULLS LAST, flag_rate, threshold DESC) = 1
)
SELECT models.model, threshold, recall, precision, flag_rate
FROM (SELECT DISTINCT model FROM sweep) AS models
LEFT JOIN best ON models.model IS NOT DISTINCT FROM best.model
ORDER BY models.model NULLS LAST
