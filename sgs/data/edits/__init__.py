"""Make face and caption edits like DGM4's from authentic photos."""
