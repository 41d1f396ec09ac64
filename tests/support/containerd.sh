# Debian 13's engine, on the containerd image store. Its docker command is a package of its own.
add_packages docker-cli
mkdir -p /etc/docker
echo '{"features": {"containerd-snapshotter": true}}' >/etc/docker/daemon.json
