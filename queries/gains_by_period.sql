-- What share of each period's rows falls in each fixed score band, and what is its positive rate?
-- The bands are of about equal size over all rows, from the lowest scores up. Tied scores stay together.
-- Per: model and period
-- Needs: --time
-- Default: --every 1mo
-- Parameter: bands = 10, their number
WITH scores AS (
    SELECT model, score, sum(weight) AS size FROM decisions GROUP BY model, score
),
ranked AS (
    SELECT
        model,
        score,
        sum(size) OVER (PARTITION BY model ORDER BY score) - size AS below,
        sum(size) OVER (PARTITION BY model) AS total
    FROM scores
),
banded AS (
    -- The small term keeps rounding from pulling a band's first score into the band below.
    SELECT model, score, 1 + CAST(floor(below * $bands / total + 1e-12) AS INTEGER) AS band FROM ranked
),
edges AS (
    SELECT model, band, min(score) AS score_from, max(score) AS score_to FROM banded GROUP BY model, band
),
cells AS (
    SELECT
        decisions.model,
        period,
        band,
        sum(weight) AS "rows",
        sum(CASE WHEN positive THEN weight WHEN NOT positive THEN 0 END) AS positives,
        sum(CASE WHEN positive IS NULL THEN 0 ELSE weight END) AS labelled
    FROM decisions
    JOIN banded ON decisions.model IS NOT DISTINCT FROM banded.model AND decisions.score = banded.score
    GROUP BY decisions.model, period, band
)
SELECT
    cells.model,
    period,
    cells.band,
    score_from,
    score_to,
    "rows",
    "rows" / sum("rows") OVER (PARTITION BY cells.model, period) AS share,
    positives,
    positives / nullif(labelled, 0) AS positive_rate
FROM cells
JOIN edges ON cells.model IS NOT DISTINCT FROM edges.model AND cells.band = edges.band
ORDER BY cells.model NULLS LAST, period NULLS LAST, cells.band
