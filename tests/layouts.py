"""Brokers for the guard tests: ours, and two careless ones on which every guard check must find its hole."""

import asyncio
import contextlib
import itertools
import json
import subprocess
from collections import Counter

import nats

from hubspoke_bus.server import find_server
from stage import eventually, wait_for

ROLES = ("supervisor", "a", "b", "lead", "c")
NUMBERS = itertools.count()


class Layout:
    def __init__(self, url, passwords, api, shared=False):
        self.url, self.passwords, self.api, self.shared = url, passwords, api, shared
        self._connections, self.refusals = {}, Counter()

    def stream(self, role):
        return "all" if self.shared else role

    async def connect(self, user):
        async def refused(error):
            self.refusals[user] += 1

        if user not in self._connections:
            self._connections[user] = await nats.connect(
                self.url, user=user, password=self.passwords[user], inbox_prefix=f"_INBOX_{user}", error_cb=refused
            )
        return self._connections[user]

    async def close(self):
        for connection in self._connections.values():
            await connection.close()
        self._connections.clear()

    async def admin(self, call, body=None):
        answer = await (await self.connect("admin")).request(f"$JS.API.{call}", json.dumps(body or {}).encode(), 20)
        return json.loads(answer.data)

    async def ask(self, user, subject, data=b"", headers=None):
        """The answer, or None if the broker refuses or nobody is there."""
        connection = await self.connect(user)
        refusals = self.refusals[user]
        # Not `request`, which knows answers by their subject: a delivery keeps the one that it was stored under.
        answers = await self.listen(user, inbox := connection.new_inbox())
        await connection.publish(subject, data, inbox, headers)
        await eventually(lambda: answers or self.refusals[user] != refusals, seconds=10, pause=0.001)
        return answers[0] if answers and (answers[0].headers or {}).get("Status") != "503" else None

    async def store(self, subject, data=b"{}"):
        return json.loads((await self.ask("admin", subject, data)).data)

    async def stored(self, subject):
        found = await self.admin(f"STREAM.MSG.GET.{self.stream(subject.split('.')[1])}", {"last_by_subj": subject})
        return found.get("message")

    async def listen(self, user, subject, queue=""):
        heard = []

        async def hear(message):
            heard.append(message)

        connection = await self.connect(user)
        await connection.subscribe(subject, queue=queue, cb=hear)
        await connection.flush()
        return heard

    async def settle(self):
        """Whatever was sent before has been dealt with, twice over, by every part of the broker that it could reach."""
        for _ in range(2):
            for connection in list(self._connections.values()):
                await connection.flush()
            await asyncio.gather(*(self.store(f"hubspoke.{role}.step.settle.t{next(NUMBERS)}") for role in ROLES))
            await asyncio.gather(*(self.admin(f"CONSUMER.INFO.{self.stream(role)}.work") for role in ROLES))


def ours(stage):
    stage.team({"a": {}, "b": {}, "lead": {"workers": ["c"]}, "c": {}}, takeover_seconds=600)
    stage.start("broker")
    credentials = [json.loads(path.read_text()) for path in (stage.home / "credentials").iterdir()]
    return Layout(credentials[0]["url"], {one["user"]: one["password"] for one in credentials}, "hub.")


@contextlib.contextmanager
def careless(folder, passwords, shared):
    """One account with no permissions, and streams that allow what ours forbid; one stream for all if `shared`."""
    users = [{"user": user, "password": password} for user, password in passwords.items()]
    config = {
        "listen": "127.0.0.1:-1",
        "ports_file_dir": str(folder),
        "jetstream": {"store_dir": str(folder)},
        "accounts": {"all": {"jetstream": True, "users": users}},
    }
    (folder / "nats.conf").write_text(json.dumps(config, indent=1))
    with subprocess.Popen([find_server(), "-c", folder / "nats.conf"], stderr=subprocess.DEVNULL) as server:
        try:
            ports = wait_for(lambda: "".join(path.read_text() for path in folder.glob("*.ports")))
            layout = Layout(json.loads(ports)["nats"][0], passwords, "$JS.API.", shared)
            asyncio.run(_provision(layout))
            yield layout
        finally:
            server.terminate()


async def _provision(layout):
    for role in ["*"] if layout.shared else ROLES:
        name = layout.stream(role)
        republish = {"src": "hubspoke.>", "dest": "tap.>"}
        stream = {"name": name, "subjects": [f"hubspoke.{role}.>"], "allow_rollup_hdrs": True, "republish": republish}
        created = await layout.admin(f"STREAM.CREATE.{name}", stream | {"allow_msg_schedules": True})
        if "error" in created:  # a server from before schedules
            await layout.admin(f"STREAM.CREATE.{name}", stream)
        consumer = {"durable_name": "work", "ack_policy": "explicit", "filter_subject": f"hubspoke.{role}.assign.>"}
        await layout.admin(f"CONSUMER.CREATE.{name}.work", {"stream_name": name, "config": consumer})
    await layout.close()
