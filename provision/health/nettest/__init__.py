"""How fast the cluster's network is, and which host or link is not."""
