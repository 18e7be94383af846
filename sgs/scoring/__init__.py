"""Scorers: regions and a caption in, named scores out."""
