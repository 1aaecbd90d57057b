-- What does each threshold cost, and how much more than the cheapest?
-- Per: model
-- Needs: --cost-fp or --cost-fn or --cost-tp or --cost-tn
SELECT model, threshold, fp, fn, cost, cost - min(cost) OVER (PARTITION BY model) AS above_cheapest
FROM sweep
ORDER BY model NULLS LAST, threshold
