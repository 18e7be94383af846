"""CSCL, for inference. It shares its preprocessing and basic layers with HAMMER."""
