"""The crop files of the paper's checker: naming, writing and pairing them."""
