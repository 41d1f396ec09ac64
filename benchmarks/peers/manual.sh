#!/bin/bash
# manual.sh IMAGE HOST...: the procedure of Cambricon's GLM report, one step after another.
# It has one manager and no supervisor, and keeps a connection to each host, as a person would.
set -eu
image=$1 first=$2
shift
container=glm-docker-swarm-worker

on() { ssh -F ssh_config "$@"; }
inside() { on "$1" "docker exec -i $container sh -ec '$2'"; }

on "$first" docker swarm init --advertise-addr "$first"
token=$(on "$first" docker swarm join-token -q worker)
for host in "${@:2}"; do
    on "$host" docker swarm join --token "$token" "$first:2377"
done
on "$first" docker network create -d overlay --attachable glm_multi_node

for host; do
    on "$host" docker run -d --name $container --network glm_multi_node --shm-size 1g \
        -v /shared:/shared "$image" sleep infinity
done

keys= hostfile=
for host; do
    keys+=$(inside "$host" 'ssh-keygen -q -t ed25519 -N "" -f ~/.ssh/id_ed25519
        cat ~/.ssh/id_ed25519.pub')$'\n'
done
for host; do
    address=$(inside "$host" 'cat >~/.ssh/authorized_keys
        echo StrictHostKeyChecking no >~/.ssh/config
        mkdir -p /run/sshd && /usr/sbin/sshd -h ~/.ssh/id_ed25519
        hostname -i' <<<"$keys")
    hostfile+="$address slots=1"$'\n'
done

inside "$first" 'mkdir -p /workspace && cat >/workspace/hostfile.txt
    echo "PATH=$PATH" | tee /workspace/.deepspeed_env >~/.deepspeed_env' <<<"$hostfile"
inside "$first" "sh" <"$(dirname "$0")/proof.sh"
