"""The last stage of `fuse`: a function in which our ops have replaced those parts."""
