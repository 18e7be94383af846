"""Per-row metrics, their aggregates, and paired comparisons."""
