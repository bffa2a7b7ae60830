"""Formulas as graphs: what a function does to a `Real` is recorded, to be analysed, derived and compiled."""
