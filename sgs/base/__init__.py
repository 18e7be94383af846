"""Errors, files, limits, stores and the model hub. Nothing here imports another layer."""
