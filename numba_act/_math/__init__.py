"""Elementary functions over `Real`, each written once for every width, precision and target.

Only this package reads the accuracy that is wanted. Its functions may turn NaN into a number: an op guards against
that once, around its whole formula.
"""
