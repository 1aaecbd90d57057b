-- Counts and metrics at 101 thresholds, written by Cutline. A row is flagged if its score > the threshold.
WITH cutline_predictions AS (
    -- The columns that are read. NaN counts as missing.
    SELECT
        CASE WHEN LOWER(CAST(TYPEOF("country") AS TEXT)) IN ('float', 'real', 'double', 'double precision') AND LOWER(CAST("country" AS TEXT)) LIKE '%nan' THEN NULL ELSE "country" END AS "country",
        CAST("label" AS TEXT) AS label,
        NULLIF(NEXTAFTER(CAST("score" AS DOUBLE), CAST("score" AS DOUBLE)), CAST('NaN' AS DOUBLE)) AS score,
        LOWER(CAST(TYPEOF("score") AS TEXT)) IN ('float', 'real') AS is_float32
    FROM {{ ref('scores') }}
),
cutline_thresholds AS (
    -- Float32 scores meet a threshold in their own type, so that a score of 0.3 equals 0.3.
    SELECT step, threshold, CAST(CAST(threshold AS REAL) AS DOUBLE) AS edge
    FROM (
        SELECT step, CAST(step AS DOUBLE) / 100 AS threshold
        FROM GENERATE_SERIES(0, 100) AS series (step)
    ) AS grid
),
cutline_checked AS (
    -- A row that cannot be counted has a problem.
    SELECT
        *,
        CASE WHEN score < -0.000010 OR score > 1.000010 THEN 'score outside [0, 1], which needs --thresholds' WHEN score IS NULL THEN 'missing score' END AS problem,
        CAST(ROUND(LEAST(GREATEST(score, 0), 1) * 100) AS INT) AS nearest
    FROM cutline_predictions
),
cutline_binned AS (
    -- Rows are summed by the number of thresholds below their score.
    SELECT
        "country", label, problem, below,
        COUNT(*) AS size,
        CAST(COUNT(*) AS DOUBLE) AS weight
    FROM (
        SELECT cutline_checked.*, step + CASE WHEN score > CASE WHEN is_float32 THEN edge ELSE threshold END THEN 1 ELSE 0 END AS below
        FROM cutline_checked LEFT JOIN cutline_thresholds ON step = nearest
    ) AS placed
    GROUP BY "country", label, problem, below
),
cutline_labelled AS (
    SELECT
        *,
        CASE WHEN class_name NOT IN ('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null') THEN class_name IN ('1', 'true', 'yes') END AS is_positive
    FROM (SELECT *, REGEXP_REPLACE(LOWER(TRIM(label)), '[.]0*$', '') AS class_name FROM cutline_binned) AS named
),
cutline_verdict AS (
    -- Any problem stops the query with an error.
    SELECT CASE WHEN found IS NOT NULL THEN ERROR('Cutline found a ' || found) END AS verdict
    FROM (
        SELECT COALESCE(
            MIN(CASE WHEN problem IS NOT NULL THEN problem
                WHEN is_positive IS NULL THEN 'missing label'
                WHEN CASE WHEN NOT is_positive THEN class_name END NOT IN ('-1', '0', 'false', 'no') THEN 'label that needs --positive: ' || class_name
            END),
            CASE WHEN COUNT(DISTINCT CASE WHEN NOT is_positive THEN class_name = '-1' END) > 1 THEN 'second negative label' END
        ) AS found
        FROM cutline_labelled
    ) AS problems
),
cutline_counts AS (
    SELECT
        "country", threshold,
        SUM(CASE WHEN is_positive AND below > step THEN weight ELSE 0 END) AS tp,
        SUM(CASE WHEN NOT is_positive AND below > step THEN weight ELSE 0 END) AS fp,
        SUM(CASE WHEN is_positive AND below <= step THEN weight ELSE 0 END) AS fn,
        SUM(CASE WHEN NOT is_positive AND below <= step THEN weight ELSE 0 END) AS tn
    FROM cutline_labelled CROSS JOIN cutline_thresholds
    GROUP BY "country", threshold
)
SELECT
    "country",
    threshold,
    CAST(tp AS BIGINT) AS tp,
    CAST(fp AS BIGINT) AS fp,
    CAST(fn AS BIGINT) AS fn,
    CAST(tn AS BIGINT) AS tn,
    tp / NULLIF(tp + fp, 0) AS "precision",
    tp / NULLIF(tp + fn, 0) AS "recall"
FROM cutline_counts
WHERE (SELECT verdict FROM cutline_verdict) IS NULL
ORDER BY 1 NULLS LAST, threshold
