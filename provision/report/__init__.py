"""Figures from a training log, comparisons of two, and the forms they are shown in."""
