-- How far is each model ahead of the champion?
-- Gains are null if no model has the champion's name. `cutline compare` tells a gain from noise.
-- Per: model
-- Parameter: champion = 'champion', the model to beat
WITH champion AS (
    SELECT max(roc_auc) AS roc_auc, max(average_precision) AS average_precision
    FROM summary
    WHERE CAST(model AS TEXT) = CAST($champion AS TEXT)
)
SELECT
    model,
    summary.roc_auc,
    summary.roc_auc - champion.roc_auc AS roc_auc_gain,
    summary.average_precision,
    summary.average_precision - champion.average_precision AS average_precision_gain
FROM summary
CROSS JOIN champion
WHERE CAST(model AS TEXT) IS DISTINCT FROM CAST($champion AS TEXT)
ORDER BY roc_auc_gain DESC NULLS LAST, model NULLS LAST
