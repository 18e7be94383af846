"""Calibration of the scene's cues, and their fusion with a base detector's outputs."""
