# The same cluster as `swarm up` makes. A second run changes nothing, and repeats the proof.
- name: Bring up a training cluster
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  vars:
    first: "{{ ansible_play_hosts_all[0] }}"
    number: "{{ ansible_play_hosts_all.index(inventory_hostname) + 1 }}"
    is_manager: "{{ inventory_hostname in ansible_play_hosts_all[:3] }}"
    pinned: localhost:1/peer:current # a service always tries a pull, and this one fails at once
  tasks:
    - name: Found the swarm
      run_once: true
      block:
        - name: Make the cluster key
          delegate_to: localhost
          ansible.builtin.command:
            argv: [ssh-keygen, -q, -t, ed25519, -N, "", -f, "{{ key }}"]
            creates: "{{ key }}"

        - name: Start the swarm
          register: swarm
          community.docker.docker_swarm:
            advertise_addr: "{{ first }}"
            dispatcher_heartbeat_period: 2000000000

        - name: Remove the ingress network, which slows every join
          when: swarm is changed
          ansible.builtin.command: {cmd: docker network rm ingress, stdin: "y"}

        - name: Create the overlay
          community.docker.docker_network:
            name: glm_multi_node
            driver: overlay
            attachable: true
            ipam_config: [{subnet: 10.213.0.0/24}]

    - name: Join the swarm
      when: inventory_hostname != first
      community.docker.docker_swarm:
        state: join
        advertise_addr: "{{ inventory_hostname }}"
        remote_addrs: ["{{ first }}:2377"]
        join_token: "{{ swarm.swarm_facts.JoinTokens['Manager' if is_manager else 'Worker'] }}"

    - name: Tag the image for the supervisor
      when: is_manager
      community.docker.docker_image_tag: {name: "{{ image }}", repository: ["{{ pinned }}"]}

    - name: Start the supervisor
      run_once: true
      community.docker.docker_swarm_service:
        name: supervisor
        image: "{{ pinned }}"
        command: [sleep, infinity]
        init: true
        networks: [glm_multi_node]
        endpoint_mode: dnsrr
        placement: {constraints: [node.role==manager]}
        stop_grace_period: 1s

    - name: Start the containers
      community.docker.docker_container:
        name: worker-{{ number }}
        image: "{{ image }}"
        pull: never
        command: [sh, -c, "{{ lookup('file', 'boot.sh') }}"]
        init: true
        network_mode: glm_multi_node
        shm_size: 1g
        volumes: [/shared:/shared]
        restart_policy: unless-stopped
        env:
          KEY: "{{ lookup('file', key) }}"
          PUBLIC_KEY: "{{ lookup('file', key ~ '.pub') }}"
          CONTAINERS: "{{ query('sequence', end=ansible_play_hosts_all | length, format='worker-%d') | join(' ') }}"

    - name: Prove it
      run_once: true
      block:
        - name: Reach every container from the first
          changed_when: false
          ansible.builtin.command:
            cmd: docker exec -i worker-1 sh
            stdin: "{{ lookup('file', 'proof.sh') }}"

        - name: Wait for the supervisor
          changed_when: false
          register: states
          until: "'Running' in states.stdout"
          retries: 90
          delay: 1
          ansible.builtin.command: docker service ps supervisor --format {{ '{{.CurrentState}}' }}
