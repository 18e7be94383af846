"""Make scene swaps, and their controls, from authentic photos."""
