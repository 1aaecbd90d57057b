"""The one gate, for `check`, `monitor`, `report` and held-out goals. It passes only what it judged.

`expected` and `arrivals` work out which groups ought to be there, and what each lacks. `judging` then checks
the conditions in each group.
"""
