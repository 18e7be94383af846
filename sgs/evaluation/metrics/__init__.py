"""Labels, per-row grades, metrics and paired comparisons."""
