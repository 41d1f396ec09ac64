"""Files and ports, between this machine and the containers."""
