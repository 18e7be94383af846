"""The test loop, stored outputs, metrics and ablations."""
