"""Users' own ops: from a plain function to a definition."""
