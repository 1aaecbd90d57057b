"""Periods compared with a reference: drift, estimates without labels, and tests of a change.

`histograms` holds the scores and measures their drift. `sample` takes the metrics, measured and estimated,
and their slopes. `noise` turns those slopes into intervals and tests.
"""
