"""Segmenters: an image in, its subject mask out."""
