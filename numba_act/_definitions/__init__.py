"""What an op is apart from any array: its scalar maths and its parameters, which a kernel finds by ID."""
