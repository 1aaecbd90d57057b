-- dbt fails this test if it returns a row. An undefined recall must not pass.
SELECT country, recall
FROM {{ ref('sweep') }}
WHERE threshold = 0.5 AND (recall < 0.9 OR recall IS NULL)
