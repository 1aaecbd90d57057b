from report_browsers import visit, window  # noqa: F401
