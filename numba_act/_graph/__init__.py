"""The numbers that formulas run on, and the LLVM IR that they become on each target."""
