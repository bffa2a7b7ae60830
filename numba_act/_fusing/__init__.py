"""Changing the modules of a whole model: `swap`, `fuse` and `restore`."""
