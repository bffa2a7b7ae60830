"""The built-in ops' definitions, one file for each family. Formulas are plain Python, run on `Real` while compiling."""
