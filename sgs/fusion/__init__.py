"""HAMMER's outputs and scene scores in, fused outputs out."""
