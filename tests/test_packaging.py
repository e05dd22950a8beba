"""Hubspoke as users install it: into a fresh environment, with no extra, and run far from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from hubspoke.cli import application

CHECKOUT = Path(__file__).parents[1]
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
PACKAGES = "hubspoke", "hubspoke_bus", "hubspoke_agents", "hubspoke_supervisor"
COMMANDS = [name for name in application() if not name.startswith("-")]
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def need(found, what):
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def uv(*arguments):
    program = need(shutil.which("uv", path=f"{CHECKOUT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"), "uv")
    subprocess.run([program, "--quiet", *map(str, arguments)], check=True)


def install(source, folder):
    """Gives a function that runs the installed command. Only the versions come from the pinned list."""
    pins = folder / "pins.txt"
    pins.write_text("\n".join(re.findall(r"^\w[^\\\n]+", (CHECKOUT / "requirements/run.txt").read_text(), re.M)))
    uv("venv", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", "--constraints", pins, source)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "HUBSPOKE_", "OTEL_", "PYTHON"))}

    def run(*arguments):
        command = [folder / "venv/bin/hubspoke", *arguments]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    return run


def assert_demo_runs(run):
    done = run("demo", "--json")
    assert done.returncode == 0, done.stderr
    assert "West had the highest revenue: $76653" in json.loads(done.stdout)["answer"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--no-build-isolation", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    return install(wheel, wheel.parent)


def test_the_demo_runs_from_a_wheel(installed, wheel):
    assert_demo_runs(installed)
    assert (wheel.parent / "hubspoke-demo/cases.jsonl").exists()


def test_the_demo_runs_from_a_git_url(tmp_path):
    """This installs what is committed."""
    need(shutil.which("git") and (CHECKOUT / ".git").exists(), "git, or the history,")
    assert_demo_runs(install(f"git+{CHECKOUT.as_uri()}", tmp_path))


def test_the_wheel_has_the_licence_and_types_and_nothing_stray(wheel):
    names, info = zipfile.ZipFile(wheel).namelist(), f"hubspoke-{VERSION}.dist-info"
    assert {f"{info}/licenses/LICENSE", *(f"{package}/py.typed" for package in PACKAGES)} <= set(names)
    assert {name.partition("/")[0] for name in names} == {info, *PACKAGES}


def test_a_missing_extra_names_its_install_command(installed, wheel):
    (wheel.parent / "extra.toml").write_text(
        'model = "m"\n[models.m]\nscript = "empty.toml"\n'
        '[workers.helper]\ndescription = "Helps"\nmcp = [{ command = ["true"] }]\n'
    )
    (wheel.parent / "empty.toml").touch()
    done = installed("check", "--team", "extra.toml")
    assert done.returncode == 2
    assert 'pip install ".[mcp]"' in done.stderr


def test_the_version_is_printed_and_has_an_entry_in_the_changelog(installed):
    assert installed("--version").stdout.strip() == VERSION
    assert f"\n## {VERSION}" in (CHECKOUT / "CHANGELOG.md").read_text()


def test_installed_completion_completes_a_command(stage):
    need(shutil.which("bash"), "bash")
    env = {"HOME": str(stage.folder), "XDG_DATA_HOME": str(stage.folder / "data")}
    stage.cli("--install-completion", "--shell", "bash", env=env)
    script = (
        'source ~/.bashrc; COMP_WORDS=(hubspoke bat); COMP_CWORD=1; COMP_LINE="hubspoke bat"; COMP_POINT=12;'
        '$(complete -p hubspoke | sed "s/.*-F \\([^ ]*\\).*/\\1/"); echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", script], env=stage.env | env, text=True).split() == ["batch"]


def test_accents_are_printed_in_an_ascii_locale(stage):
    stage.team({"writer": {"description": "Écrit en français"}})
    assert stage.json("check", env=ASCII)[1]["description"] == "Écrit en français"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_gives_each_command_with_its_options(name):
    page = (CHECKOUT / "docs/command-line.md").read_text()
    entry = re.search(rf"^\| `{name}[ `].*", page, re.M)
    assert entry
    for argument in application()[name].assemble_argument_collection():
        assert not argument.name.startswith("--") or re.search(rf"{argument.name}(?![\w-])", entry[0])


def test_a_client_loads_no_heavy_library_and_leaves_nats_whole():
    code = """
import sys
import hubspoke.cli
assert not {"aiohttp", "openai", "duckdb", "chardet"} & sys.modules.keys()
import aiohttp, nats.aio.transport
assert nats.aio.transport.aiohttp.ClientSession is aiohttp.client.ClientSession
"""
    subprocess.run([sys.executable, "-c", code], check=True)
