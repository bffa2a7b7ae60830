"""The second stage of `fuse`: finding the parts of a graph that our ops compute."""
