"""Observe, plan, apply: the swarm, its network, the containers, their trust and their files."""
