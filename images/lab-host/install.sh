# A practice host: sshd, a Docker engine, and tools to break its network with. No Python.
add_packages docker.io openssh-server openssh-client iproute2 iptables nftables procps sudo tini

install -m 755 "$BUILD/boot.sh" /usr/local/sbin/lab-boot
install -m 755 "$BUILD/engine.sh" /usr/local/sbin/lab-engine
ln -sf /usr/local/sbin/lab-engine /etc/init.d/docker  # for `service docker restart`

# Neither is in the docker group. `*` is no password, without locking the login.
useradd --create-home --shell /bin/bash --password '*' ops
useradd --create-home --shell /bin/bash --password '*' guest
echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
chmod 440 /etc/sudoers.d/ops

cat >/etc/ssh/sshd_config.d/lab.conf <<EOF
HostKey /etc/ssh/ssh_host_ed25519_key
PasswordAuthentication no
EOF
