site_name: Cutline
site_description: Evaluate classifiers over large prediction tables, and choose their thresholds.
strict: true
use_directory_urls: false  # So that the built site also opens from a folder.
hooks: [docs/site_pages.py]
theme:
  name: material
  font: false  # It would be fetched from another site.
  features: [navigation.sections, navigation.footer, content.code.copy]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - Start:
      - docs/tutorial.md
      - docs/coming-from.md
  - How to:
      - docs/notebooks.md
      - docs/shipping.md
      - docs/gate.md
      - docs/monitoring.md
      - docs/precision-drop.md
      - docs/budgets.md
      - docs/scorecard.md
      - docs/few-labels.md
      - docs/probabilities.md
      - docs/classes.md
      - docs/tools.md
  - Reference:
      - docs/command-line.md
      - docs/api.md
      - docs/input.md
      - docs/conventions.md
      - docs/metrics.md
      - docs/uncertainty.md
      - docs/segments.md
      - docs/choosing.md
      - docs/budget-rules.md
      - docs/flagging.md
      - docs/conditions.md
      - docs/drift.md
      - docs/time.md
      - docs/sampling.md
      - docs/recalibration.md
      - docs/class-rules.md
      - docs/scikit-learn.md
      - docs/report.md
      - docs/charts.md
      - docs/expressions.md
      - docs/sql.md
      - queries/README.md
      - docs/counts.md
      - docs/warehouse.md
      - queries/dbt/README.md
  - Project:
      - docs/speed.md
      - CHANGELOG.md
      - reports/README.md
      - src/cutline/data/README.md
      - docs/inside.md
