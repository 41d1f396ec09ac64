"""Ordinary files that are easy to misread, and passwords that are easy to show."""

import pytest

from provision import api
from provision.spec import read_env_file


@pytest.fixture
def convert(tmp_path):
    def convert(text, env=None, **options):
        (tmp_path / "hosts").write_text(text)
        if env:
            options["env_file"] = tmp_path / "env"
            options["env_file"].write_text(env)
        api.init(source=tmp_path / "hosts", out=tmp_path / "glmctl.yaml", **options)
        return api.load_inventory(tmp_path / "glmctl.yaml")

    return convert


def test_secrets_stay_out_and_special_tokens_do_not(convert):
    env = """WANDB_KEY=a
        HF_TOKEN_READ=b
        MYSQL_PWD=c
        GIT_URL=https://token@git.example/x
        https_proxy=me:word@proxy.example:8080
        EOS_TOKEN=</s>
        TOKENIZERS_PARALLELISM=false"""
    assert list(convert("a slots=1", env).env) == ["EOS_TOKEN", "TOKENIZERS_PARALLELISM"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[gpu]\na\n[gpu:vars]\nansible_user=me ansible_ssh_pass=hunter2", "more than one"),
        ("root:hunter2@192.0.2.1 slots=8", "cannot carry a password"),
        ("all:\n  vars:\n    ansible_ssh_pass:\n      *hunter2", "not valid YAML"),
        ("192.0.2.1-192.0.2.4 slots=8", "not an IPv4 address"),
        ("192.0.2.010 slots=8", "not an IPv4 address"),
        ("a ansible_ssh_private_key_file=$KEYS/id", "expands no"),
    ],
)
def test_refusals_give_the_cause_and_no_password(convert, text, cause):
    with pytest.raises(api.BadInput, match=cause) as refused:
        convert(text)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('export A=/x/"y z"', "/x/y z"),
        (r"export A=a\ b;", "a b"),
        ('A="/opt/x":/opt/y', "/opt/x:/opt/y"),
        ("export A=", ""),
        ("export A=$(nproc --all)", "$(nproc --all)"),
        ("A=a b", "a b"),
    ],
)
def test_a_line_for_a_shell_reads_as_a_shell_does(line, value):
    assert read_env_file(line, "env") == {"A": value}


@pytest.mark.parametrize("line", ["export A=1 B", "export A=1;echo"])
def test_a_value_that_a_shell_would_cut_is_refused(line):
    with pytest.raises(api.BadInput, match="end the value of A early"):
        read_env_file(line, "env")


def test_bare_names_beside_group_vars_get_their_login(convert, tmp_path):
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/all.yml").write_text("ansible_user: ops")
    assert [node.ssh.user for node in convert("a\nb").nodes] == ["ops", "ops"]


def test_home_in_a_keys_path_and_a_templated_connection(convert):
    text = '[gpu]\na ansible_private_key_file=$HOME/id ansible_connection="{{ way }}"'
    assert "~/id" in convert(text, groups="gpu").text


def test_a_list_of_ipv6_addresses_has_no_sections(convert):
    assert [node.host for node in convert("[2001:db8::1]").nodes] == ["2001:db8::1"]
