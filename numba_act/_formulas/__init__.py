"""Users' formulas. A plain function is run on symbols, and recorded as expressions that any kernel replays.

Read `symbol.py` first, then `expressions.py`, `paths.py` and `source.py`. The rest are tables of spellings and rules.
"""
