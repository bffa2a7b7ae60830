"""The callable objects that ops are, and the registry that finds them."""
