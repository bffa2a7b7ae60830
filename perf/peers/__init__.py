"""One module per rival library. Each has `forward(op, x)`, which gives a call to time on that library's own array."""
