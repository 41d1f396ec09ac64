"""Submit, follow and stop runs, and read their records."""
