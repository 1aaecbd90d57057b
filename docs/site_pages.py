"""A MkDocs hook that roots the site at the checkout, so that the same links serve there and on the site."""

import logging
from pathlib import Path

from mkdocs.structure.files import File, Files

import cutline

ROOT = Path(__file__).parents[1]
PUBLISHED = [
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "queries/**/README.md",
    "queries/*.sql",
    "queries/dbt/*/*.sql",
    *(f"reports/*.{ending}" for ending in ("md", "png", "py", "toml", "ipynb")),
    "benchmarks/*.py",
    "src/cutline/data/README.md",
]

# The names of `cutline.metrics` come from its catalog, which the reader of docstrings cannot evaluate.
logging.getLogger("mkdocs.plugins.griffe").addFilter(
    lambda record: "metrics.__all__" not in record.getMessage()
)


def on_files(files, config):
    pages = [
        path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))
    ]
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*of_theme, *(File(page, str(ROOT), config.site_dir, False) for page in pages)])


def on_page_markdown(markdown, page, config, files):
    """The API page lists the public names. On the site, each gets its docstring."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    modules = ("metrics", "agg", "charts")
    entries = ["## Functions and classes"]
    for name in sorted({*cutline.__all__, "ThresholdClassifier"} - set(modules), key=str.lower):
        entries.append(f"::: cutline.{name}")
    for module in modules:
        entries += [f"## cl.{module}", getattr(cutline, module).__doc__.split("\n\n")[0]]
        for name in getattr(cutline, module).__all__:
            home = "cutline.metrics.threshold" if module == "metrics" else f"cutline.{module}"
            if module != "agg" or name not in cutline.metrics.__all__:
                entries.append(f"::: {home}.{name}")
    return "\n\n".join([markdown, *entries])
