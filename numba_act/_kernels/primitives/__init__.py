"""All the LLVM IR: the few steps of a kernel that Python cannot spell, such as a vector's load."""
