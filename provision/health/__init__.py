"""Is the cluster fit, how is it wired, how fast is it, and why did a run fail."""
