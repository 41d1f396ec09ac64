"""Build an image, and spread it."""
