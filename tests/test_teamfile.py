"""A wrong team file names the table, the mistake and the way out."""

import pytest

from hubspoke.checks import advice
from hubspoke.teamfile import load_team
from hubspoke_bus.errors import ConfigError

A = '[workers.a]\ndescription = "A"\n'
B = '[workers.b]\ndescription = "B"\n'
C = '[workers.c]\ndescription = "C"\n'


def load(tmp_path, text):
    (tmp_path / "team.toml").write_text(text)
    return load_team(tmp_path / "team.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no worker"),
        ("[workers.a", "not valid TOML"),
        ("[workers.a]", "[workers.a]: it needs `description`"),
        ('[[workers]]\nname = "a"', "[workers.NAME]"),
        (A + "tool = []", "no key `tool`. Did you mean `tools`?"),
        (A + 'tools = "run_sql"', "Expected `array`, got `str` - at `tools`"),
        (A + 'tools = ["sql"]', "unknown tool 'sql'"),
        (A + 'sandbox = "docker"', "Use one of: auto, bubblewrap, monty, none"),
        (A + "replicas = 0", ">= 1"),
        (A + 'tools = ["run_sql"]\napprove = ["runsql"]', "'runsql' in `approve`, but no such tool"),
        (A + 'workers = ["b"]\n' + B + 'workers = ["a"]', "cycle"),
        (A + 'workers = ["a"]', "cycle"),
        (A + 'workers = ["c"]\n' + B + 'workers = ["c"]\n' + C, "c has a second boss"),
        (A + 'workers = ["ghost"]', "'ghost', which does not exist"),
        (A + 'workers = ["b"]\ntools = ["run_sql"]\n' + B, "a is a lead"),
        (A + "fanout = 3", "a is not a lead"),
        (A + '[supervisor]\ntools = ["run_sql"]', "[supervisor] has no key `tools`"),
        (A.replace(".a", ".finish"), "reserved"),
        (A.replace(".a", ".Auditor"), "reserved"),
        (A.replace(".a", '."a.b"'), "must be a letter"),
        (A + A.replace(".a", ".A"), "too much alike"),
        ("model = { name = 'x' }\n" + A, "[models.NAME]"),
        ("model = 'Small'\n[models.small]\n" + A, "Did you mean 'small'?"),
        ("[budget]\ntokens = -1\n" + A, "[budget]"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert message in str(raised.value)
    assert str(raised.value).startswith(str(tmp_path / "team.toml"))


def test_unclaimed_roles_report_to_the_supervisor(tmp_path):
    assert load(tmp_path, A + 'workers = ["b"]\n' + B + C).topology.bosses == {
        "a": "supervisor",
        "b": "a",
        "c": "supervisor",
    }


@pytest.mark.parametrize(("count", "advised"), [(10, False), (11, True)])
def test_leads_are_advised_past_ten_subordinates(tmp_path, count, advised):
    team = load(tmp_path, "".join(A.replace(".a", f".w{number}") for number in range(count)))
    assert bool(advice(team)) == advised
