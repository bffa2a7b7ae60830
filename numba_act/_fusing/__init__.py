"""Changing the modules of a PyTorch model so that they run our ops: `fuse`, `swap` and `restore`."""
