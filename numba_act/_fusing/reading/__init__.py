"""The first stage of `fuse`: from a module's method to a graph of torch.fx."""
