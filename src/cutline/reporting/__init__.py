"""The report: one offline page on which a team can decide."""
