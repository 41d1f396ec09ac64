"""One function a command: the public API, and the only place that combines features."""
