"""Wrappers of pretrained transformers models that map images and text to numbers or text."""
