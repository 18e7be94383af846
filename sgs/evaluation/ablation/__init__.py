"""Sweeps of the fusion settings, and paired comparisons, from stored outputs."""
