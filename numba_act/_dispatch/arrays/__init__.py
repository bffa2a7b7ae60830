"""One small adapter for each array library, and the geometry that is common to them all."""
