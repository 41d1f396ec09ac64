# The containers' command for Ansible and the floor. Their files arrive as variables, which saves
# each peer a step on every host.
set -e
umask 077
mkdir -p /root/.ssh /run/sshd /workspace
cd /root/.ssh
echo "$KEY" >id_ed25519
echo "$PUBLIC_KEY" >authorized_keys
echo "* $PUBLIC_KEY" >known_hosts
printf '%s slots=1\n' $CONTAINERS >/workspace/hostfile.txt
echo "PATH=$PATH" >/workspace/.deepspeed_env
echo "PATH=$PATH" >/root/.deepspeed_env
exec /usr/sbin/sshd -D -f /dev/null -h /root/.ssh/id_ed25519
