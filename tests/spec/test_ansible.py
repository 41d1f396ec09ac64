"""Ansible's inventories, as `init --from` reads them."""

import pytest

from tests.spec.saved import SAVERS, convert, refusal

INI = """\
; the control machine
localhost ansible_connection=local

[cluster:children]
gpu

[gpu]  # in rank order
gpu[03:04]
gpu01:2201 ansible_user=root slots=8
spare ansible_host=192.0.2.9

[web]
www

[gpu:vars]
ansible_user = ops

[cluster:vars]
ansible_user=admin
ansible_port=2200

[all:vars]
ansible_ssh_common_args='-oProxyJump=me@gate:22'
"""
YAML = """\
---
all:
  hosts:
    localhost: {ansible_connection: local}
  vars:
    ansible_ssh_common_args: -oProxyJump=me@gate:22
  children:
    cluster:
      vars: {ansible_user: admin, ansible_port: 2200}
      children:
        gpu:
          hosts:
            gpu[03:04]:
            gpu01:2201: {ansible_user: root, slots: 8}
            spare:
              ansible_host: 192.0.2.9
          vars:
            ansible_user: ops
web:
  hosts: www
"""
LOGIN = {"user": "ops", "port": 2200, "jump": "me@gate:22"}


def names(imported):
    return " ".join(host.host for host in imported.hosts)


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
def test_saved_forms(text, form, tmp_path):
    hosts, notes = convert(tmp_path, SAVERS[form](text), "cluster")
    assert [(host.host, host.login, host.slots, host.alias) for host in hosts] == [
        ("gpu03", LOGIN, None, ""),
        ("gpu04", LOGIN, None, ""),
        ("gpu01", LOGIN | {"user": "root", "port": 2201}, 8, ""),
        ("192.0.2.9", LOGIN, None, "spare"),
    ]
    assert notes == []


@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
def test_with_no_group_it_takes_all_and_says_so(text, tmp_path):
    imported = convert(tmp_path, text)
    assert names(imported) == "gpu03 gpu04 gpu01 192.0.2.9 www"
    assert [note.cause for note in imported.notes] == [
        "localhost is left out: Ansible does not reach it by SSH",
        "the hosts of all groups are taken: gpu, ungrouped, web",
    ]


@pytest.mark.parametrize(
    ("pattern", "hosts"),
    [
        ("r[a:b]n[08:12:2]", "ran08 ran10 ran12 rbn08 rbn10 rbn12"),
        ("n[:1]", "n0 n1"),
        ("192.0.2.[9:10]:22", "192.0.2.9 192.0.2.10"),
        ("[2001:db8::1]:22", "2001:db8::1"),
        ("2001:db8::[1:2]", "2001:db8::1 2001:db8::2"),
        ("n[1:2] ansible_host='{{ inventory_hostname }}.example'", "n1.example n2.example"),
        ("n[1:2]\nn1 ansible_port=23", "n1 n2"),
    ],
)
def test_patterns(pattern, hosts, tmp_path):
    assert names(convert(tmp_path, f"[gpu]\n{pattern}")) == hosts


@pytest.mark.parametrize(
    ("more", "user"),
    [
        ("", "of_b"),  # the later name
        ("[a:vars]\nansible_group_priority=2", "of_a"),
        ("[b:vars]\nansible_group_priority=2\n[parent:children]\na", "of_a"),  # the deeper
        ("[all:vars]\nansible_ssh_user=older_name", "older_name"),
    ],
)
def test_which_group_wins(more, user, tmp_path):
    text = f"[b]\nn\n[a]\nn\n[b:vars]\nansible_user=of_b\n[a:vars]\nansible_user=of_a\n{more}"
    assert convert(tmp_path, text).hosts[0].login == {"user": user}


def test_folders_beat_the_file_but_a_host_beats_its_groups(tmp_path):
    files = {
        "group_vars/all.yml": "ansible_user: of_folder\nansible_port: 1",
        "group_vars/gpu/ssh.yaml": "ansible_port: 2",
        "group_vars/gpu/vault": "$ANSIBLE_VAULT;1.1;AES256\n6162",
        "host_vars/c": "ansible_user: of_host_folder",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    text = "[gpu]\na\nb ansible_user=own\nc ansible_user=own\n[gpu:vars]\nansible_user=of_file"
    hosts, (note,) = convert(tmp_path, text)
    assert [host.login for host in hosts] == [
        {"user": user, "port": 2} for user in ("of_folder", "own", "of_host_folder")
    ]
    assert note.where == "group_vars/gpu/vault"


@pytest.mark.parametrize(
    ("args", "login", "lost"),
    [
        ("-J a,b -l ops -p 23", {"jump": "a,b", "user": "ops", "port": 23}, ""),
        ("-o 'proxyjump gate' -o ProxyJump=other", {"jump": "gate"}, ""),
        ('-o ProxyCommand="ssh -W %h:%p -q me@gate -p 23"', {"jump": "me@gate:23"}, ""),
        ('-o ProxyCommand="ssh -i k -W %h:%p gate"', {}, "ProxyCommand"),
        ("-i ~/id -o UserKnownHostsFile=/dev/null", {"key": "~/id"}, "UserKnownHostsFile"),
        ("-o ConnectTimeout=30 -F my.cfg", {"timeout": "30"}, "-F"),
    ],
)
def test_ssh_arguments(args, login, lost, tmp_path):
    (host,), notes = convert(tmp_path, f"n\n[all:vars]\nansible_ssh_common_args={args}")
    assert host.login == login
    assert "".join(note.cause.partition(": ")[2] for note in notes) == lost


def test_what_is_lost_is_named_and_no_value_is_shown(tmp_path):
    imported = convert(
        tmp_path,
        "all:\n  hosts: {n: }\n  vars:\n"
        "    ansible_password: hunter2\n"
        "    ansible_become_pass: !vault |\n      $ANSIBLE_VAULT;1.1;AES256\n      6162\n"
        "    ansible_user: '{{ vault_user }}'\n"
        "    ansible_ssh_extra_args: -o ProxyCommand='sshpass -p hunter2 ssh -W %h:%p gate'\n"
        "    licence: [hunter2]\n",
    )
    assert [note.cause.partition(": ")[2] for note in imported.notes] == [
        "ansible_password, ansible_become_pass",
        "licence",
        "ansible_user",
        "ProxyCommand",
    ]
    assert imported.hosts[0].login == {}
    assert "hunter2" not in repr(imported)


CHAIN = "".join(f"[g{n}:children]\ng{n + 1}\n" for n in range(30)) + "[g30]\na"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[gpu]\na\nb\na", "hosts:4: 'a' is already on line 2"),
        ("[gpu]\na ansible_host=c\nb ansible_host=c", "hosts:3: c is already on line 2"),
        ("a\n[all:vars]\nx=1\nx=hunter2", "hosts:4: 'x' is already on line 3"),
        ("a ansible_password=my hunter2", "hosts:1: this line is not `HOST name=value"),
        ("a ansible_password=hunter2'", "hosts:1: a quote on this line is not closed"),
        ("[gpu]\nansible_password=hunter2", "hosts:2: a variable stands where a host should"),
        ("all:\n  hosts: a ansible_password=hunter2", "hosts:2: a variable stands where"),
        ("a\n[all:vars]\nansible_password:hunter2==", "hosts:3: this line does not set"),
        ("a ansible_user=用户".encode("gbk"), "hosts:1: this line is not valid UTF-8"),
        ("```yaml\nall:\n  hosts: a\n```", "Markdown"),
        ("a\n[all:vars]\nansible_password: hunter2", "hosts:3: this line does not set"),
        ("[gpu:var]\na=1", "Did you mean `vars`?"),
        ("[my gpu]\na", "not a section's heading"),
        ("[gpu]\na\n[gpus:vars]", "hosts:3: no section declares the group 'gpus'"),
        ("[a:children]\nb\n[b:children]\na", "its own descendant"),
        ("[gpu]\na[01:100]", "not a range"),
        ("a ansible_port=ssh", "hosts:1: ansible_port: expected a whole number"),
        ("a ansible_host=-oProxyCommand=x", "is not a host"),
        ("a ansible_host={{ip}}", "only Ansible can tell"),
        ("a ansible_ssh_args=hunter2", "not options of ssh"),
        ("[gpu]\na[1:999999999]", "more than 10000 hosts"),
        ("[gpu]\na[1:9999]\nb[1:9999]", "hosts:3: there are more than 10000 hosts"),
        (CHAIN, "more than 20 levels"),
        ("all:\n  hosts:\n    a:\n    a:", "hosts:4: 'a' is already set on line 3"),
        ("all:\n  hosts:\n    - a", "hosts:2: expected a mapping of hosts"),
        ("all:\n  host: a", "Did you mean `hosts`?"),
        ("all:\n  vars:\n    ansible_password: *hunter2", "hosts:3: this line is not valid YAML"),
        ("all:\n  vars:\n    ansible_password: !hunter2", "hosts:3: this line is not valid YAML"),
        ("plugin: some.cloud", "dynamic inventory"),
        ("accelerator: cpu\nnodes: [a]", "for glmctl already"),
        ("$ANSIBLE_VAULT;1.1;AES256\n6162", "encrypted"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refusals_show_no_password(text, said, tmp_path):
    told = refusal(tmp_path, text)
    assert said in told
    assert "hunter2" not in told


def test_a_misspelt_group(tmp_path):
    assert "Did you mean `gpu`?" in refusal(tmp_path, INI, "gpus")
