"""Base detectors: adapters from HAMMER, CSCL, users' classes and tables to `BaseDetector`."""
