"""One function a command, and the only place that combines features. `api` is their list."""
