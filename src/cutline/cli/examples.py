"""An example for each command's help: the lines that follow `cutline VERB`."""

EXAMPLES = {
    "calibration": ["scores.parquet --bins quantiles:10"],
    "check": [
        "scores.parquet --threshold 0.05 --by channel",
        '--require "recall_low >= 0.4" --require "roc_auc > 0.8"',
    ],
    "choose": [
        "scores.parquet --cost-fn amount --cost-fp 5",
        '--require "flag_rate <= 0.1" -o thresholds.csv',
    ],
    "compare": ["scores.parquet --id id --baseline champion", "--metrics roc_auc,recall --top 5%"],
    "confusion": ["scores.parquet --threshold 0.1 --by channel"],
    "count": ["scores.parquet --by country --time day -o counts.parquet"],
    "fairness": ["scores.parquet --by channel --threshold 0.1 --interval 0.95"],
    "matrix": ["scores.parquet --threshold 0.1 --interval 0.95"],
    "mistakes": ["scores.parquet --threshold 0.1 --cost-fn amount --limit 5"],
    "monitor": ["scores.parquet --threshold 0.1 --time day --every 1w", "--reference \"day < '2025-02-01'\""],
    "recalibrate": ["scores.parquet --method prior --prevalence 0.008", "-o recalibration.csv"],
    "report": ["scores.parquet --id id --by country", "--cost-fn amount --cost-fp 5 -o review.html"],
    "slices": ["scores.parquet --threshold 0.1", "--over country,channel --metrics recall"],
    "sql": ["scores.parquet", '--query "SELECT model, max(f1) AS best FROM sweep GROUP BY model"'],
    "summary": ["scores.parquet --by country --interval 0.95"],
    "sweep": ["scores.parquet --thresholds 0:1:0.1 --metrics precision,recall"],
}
