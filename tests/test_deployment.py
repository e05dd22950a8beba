"""Many hosts, played by separate homes on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hubspoke.home import Home
from hubspoke.launch import certificates
from hubspoke.launch.addresses import HostPort
from hubspoke.launch.configuration import Placement, configure
from hubspoke.team import Broker, Node, Team
from hubspoke_agents.roles import Worker
from hubspoke_bus.errors import ConfigError
from hubspoke_bus.server import find_server
from mock_model import call, echo
from stage import wait_for

COMPOSE_FILE = Path(__file__).parents[1] / "compose.yaml"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def planned(folder, node="", **settings):
    home = Home(folder / "home")
    home.create()
    team = Team(workers=[Worker("clerk", "Works")], broker=Broker(**settings), root=str(folder))
    return configure(home, team, Placement(node))


def test_beyond_loopback_clients_and_routes_need_tls(tmp_path):
    assert "tls" not in planned(tmp_path, listen="127.0.0.1:4222").server
    alone = planned(tmp_path, listen="0.0.0.0:4222", advertise="hub.example")
    assert (alone.credentials["clerk"].url, "tls" in alone.server) == ("tls://hub.example:4222", True)
    node = planned(tmp_path, "a", nodes={name: Node(listen=f"{name}.example") for name in "abc"})
    assert node.server["cluster"]["tls"] == node.server["tls"]
    assert node.credentials["clerk"].servers == ["tls://b.example:4222", "tls://c.example:4222"]
    assert node.credentials["clerk"].ca == alone.credentials["clerk"].ca != ""


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"listen": "http://hub:4222"}, "HOST:PORT"),
        ({"listen": "hub:port"}, "HOST:PORT"),
        ({"tls_cert": "hub.pem"}, "both"),
        ({"tls_cert": "hub.pem", "tls_key": "hub.key"}, "hub.pem"),
        ({"nodes": {"a": Node(listen="4222")}}, "at least 3"),
        ({"nodes": {name: Node(listen="4222") for name in "abc"}}, "--node"),
        ({"nodes": {name: Node(listen="4222") for name in "abc"}, "node": "b"}, "keys.json"),
    ],
)
def test_wrong_broker_settings_say_what_to_do(tmp_path, settings, advice):
    with pytest.raises(ConfigError, match=advice):
        planned(tmp_path, **settings)


def test_a_printed_configuration_with_an_own_certificate_suits_nats(stage):
    authority, key = certificates.new_authority()
    stage.write("ca.pem", authority)
    stage.write("hub.pem", certificates.issue(key, [HostPort("127.0.0.1", 0)]).decode())
    stage.team({"clerk": {}}, broker={"tls_cert": "hub.pem", "tls_key": "hub.pem", "tls_ca": "ca.pem"})
    printed = stage.write("printed.conf", stage.cli("broker", "--print-config").stdout)
    with subprocess.Popen([find_server(), "--config", printed], stderr=subprocess.DEVNULL) as server:
        try:
            assert "clerk on tls://" in stage.cli("broker", "--provision").stdout
            assert "of your own" in stage.cli("broker", status=2).stderr
        finally:
            server.terminate()


def test_separate_homes_work_over_tls_through_a_rotation_and_a_change_of_team(stage, mock):
    stage.team({"clerk": {}, "other": {"instructions": "${UNSET}", "tools": ["absent:tool"]}}, broker={"tls": True})
    mock.on("supervisor", call("clerk", instruction="look"), echo)
    mock.on("clerk", "Paris")
    broker = stage.start("broker")
    assert "tls://" in broker.ready

    def host(name):
        file = stage.write(f"{name}.json", stage.cli("credentials", name, "--json").stdout)
        return {"HUBSPOKE_HOME": f"{name}-home", "HUBSPOKE_CREDENTIALS": str(file)}

    client = host("client")
    supervisor, clerk = (stage.start("serve", role, env=host(role)) for role in ("supervisor", "clerk"))
    task = stage.cli("submit", "Where?", env=client).stdout.strip()
    assert "Paris" in stage.cli("result", task, "--wait", env=client).stdout
    assert not list(stage.folder.glob("*-home/credentials"))
    assert "runs elsewhere" in stage.cli("run", "Where?", "--model", "another", env=client, status=2).stderr
    assert "cannot be compared" in stage.cli("run", "Where?", "--team", "team.toml", env=client).stderr

    issued = stage.json("credentials", "clerk", "--rotate")
    assert (clerk.wait(30), supervisor.poll()) == (1, None)
    assert "Get new credentials" in clerk.log.read_text()

    supervisor.terminate()
    stage.team({"clerk": {}, "scribe": {}}, broker={"tls": True})
    mock.on("supervisor", call("scribe", instruction="write"), echo)
    mock.on("scribe", "Dear reader")
    stage.start("serve", "supervisor")
    early = stage.start("run", "Write", env=client, ready=False)
    wait_for(lambda: "the broker does not have below supervisor" in early.log.read_text())
    stage.cli("reload")
    stage.start("serve", "scribe")
    assert "Dear reader" in early.stdout.read()

    broker.terminate()
    broker.wait()
    assert "Paris" in stage.cli("result", task).stdout
    assert stage.json("credentials", "clerk") == issued


async def test_a_cluster_over_tls_goes_on_without_one_node(stage, mock):
    ports = free_ports(6)
    nodes = {name: {"listen": str(ports.pop()), "route_port": ports.pop()} for name in "abc"}
    stage.team({"clerk": {}}, broker={"tls": True, "nodes": nodes})
    mock.on("supervisor", call("clerk", instruction="look"), echo)
    mock.on("clerk", "Paris")
    stage.cli("broker", "--node", "a", "--prepare")
    assert "node of a cluster" in stage.cli("tasks", status=2).stderr
    for name in "bc":
        stage.write(f"{name}/keys.json", (stage.home / "keys.json").read_text())
    others = [stage.start("broker", "--node", name, env={"HUBSPOKE_HOME": name}, ready=False) for name in "bc"]
    stage.up("--node", "a")
    for name in ("admin", "clerk"):  # the other nodes refuse the new password until they are reloaded
        stage.cli("credentials", name, "--rotate")
    assert (await stage.run()).status == "done"
    others[0].kill()
    assert "Paris" in (await stage.run()).answer


def test_each_compose_service_works_as_a_local_process(stage, mock):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if subprocess.call(f"{' '.join(compose)} version", shell=True) and not os.environ.get("CI"):
        pytest.skip("needs Docker Compose")
    shown = subprocess.check_output(
        [*compose, "-f", COMPOSE_FILE, "--profile", "cli", "config", "--format", "json"], env=stage.env
    )
    services, (port,) = json.loads(shown)["services"], free_ports(1)
    roles = [name for name, service in services.items() if service.get("command") and "serve" in service["command"]]
    stage.team({role: {} for role in roles if role != "supervisor"}, broker={"tls": True})
    mock.on("supervisor", call("writer", instruction="write"), echo)
    mock.on("writer", "Dear reader")

    def as_local(name):
        """Its command and environment, with mounts as paths and every address on loopback."""
        service, env = services[name], {"HUBSPOKE_HOME": "/var/lib/hubspoke"}
        mounts = {"/var/lib/hubspoke": stage.folder / f"{name}-container"} | {
            mount["target"]: stage.home / mount.get("volume", {}).get("subpath", "")
            for mount in service["volumes"]
            if mount["type"] == "volume"
        }
        env |= {key: value for key, value in service.get("environment", {}).items() if value}
        words = {"0.0.0.0:4222": f"127.0.0.1:{port}", "0.0.0.0:8080": "127.0.0.1:0", "nats": "localhost"}

        def local(text):
            for target, source in mounts.items():
                text = text.replace(target, str(source))
            return words.get(text, text)

        return [*map(local, service.get("command") or [])], {key: local(value) for key, value in env.items()}

    command, env = as_local("init")
    stage.cli(*command, env=env)
    with subprocess.Popen([find_server(), *as_local("nats")[0][1:]], stderr=subprocess.DEVNULL) as server:
        try:
            command, env = as_local("provision")
            stage.cli(*command, env=env)
            for role in roles:
                mounted = [mount["volume"]["subpath"] for mount in services[role]["volumes"][1:]]
                assert mounted == [f"credentials/{role}.json"]
                command, env = as_local(role)
                health = stage.start(*command, env=env).ready.split()[-1]
            check = services[role]["healthcheck"]["test"][-1].replace("http://127.0.0.1:8080", health)
            subprocess.run([sys.executable, "-c", check], env=stage.env, check=True)
            assert "Dear reader" in stage.cli("run", "Write", env=as_local("cli")[1]).stdout
            assert wait_for(lambda: stage.json("tasks")), "the home reads from the outside server"
        finally:
            server.terminate()
