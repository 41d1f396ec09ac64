"""Other tools' files, read offline: hostfiles, env files and Ansible inventories."""
