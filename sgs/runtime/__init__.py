"""Devices, precision, kernels and processes. Importing the package does not import torch."""
