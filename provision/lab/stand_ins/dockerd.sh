#!/bin/sh
# Comes first on the PATH, so the cards are back at each boot before a container asks for them.
/opt/lab-cards/driver load
exec "$(PATH=/usr/sbin:/usr/bin command -v dockerd)" "$@"
