"""Users' formulas. A plain function is run on symbols, and recorded as steps that any kernel replays."""
