-- In which segments does each model rank the rows worst, by ROC AUC?
-- Segments that tie share a place. One with a single class has no ROC AUC, and no place.
-- Per: model and segment
-- Needs: --by or --bands or --time
-- Parameter: top = 5, the places to show for each model
-- Parameter: min_rows = 30, below which a segment is left out
WITH placed AS (
    SELECT *, rank() OVER (PARTITION BY model ORDER BY roc_auc) AS place
    FROM summary
    WHERE roc_auc IS NOT NULL AND "rows" >= $min_rows
)
SELECT model, place, * EXCLUDE (model, place)
FROM placed
WHERE place <= $top
ORDER BY ALL NULLS LAST
