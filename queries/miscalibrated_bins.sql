-- Where is the mean score outside the confidence interval of the observed rate?
-- At the usual level, about one bin in twenty is listed by chance alone.
-- Per: model and segment
-- Parameter: min_rows = 30, below which a bin is left out
SELECT *, mean_score - observed_rate AS overestimate
FROM calibration
WHERE "rows" >= $min_rows AND mean_score NOT BETWEEN observed_rate_low AND observed_rate_high
ORDER BY ALL NULLS LAST
