"""Ansible's static inventories. No template is evaluated, and no plug-in or script is run."""
