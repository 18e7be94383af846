"""Records, data set formats, images, crop pairs and scene swaps."""
