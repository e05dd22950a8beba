"""The page, in real headless Chromium, and the guard in front of it."""

import http.client
import json
import os
import re
import shutil
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from hubspoke.web.markdown import render
from mock_model import Gate, call, echo
from stage import wait_for

TOKEN = "a+test/token"
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
TOOLS = """
from hubspoke import Context

def save(ctx: Context, name: str, text: str) -> str:
    (ctx.folder / name).write_text(text)
    return text

def read(ctx: Context, name: str) -> str:
    return (ctx.folder / name).read_text()

def pay(amount: int, memo: str = "") -> str:
    return f"paid {amount}"
"""
expect.set_options(timeout=30_000)


def set_up(stage):
    stage.write("mytools.py", TOOLS)
    tools = [f"mytools:{name}" for name in ("save", "read", "pay")]
    priced = {"clerk": {"name": "clerk", "price": {"input": 100, "output": 100}}}
    stage.team({"lead": {"workers": ["clerk"]}, "clerk": {"tools": tools, "approve": ["pay"]}}, models=priced)


@pytest.fixture(scope="module")
def url(team):
    return team.start("web", "--port", 0, env={"HUBSPOKE_WEB_TOKEN": TOKEN}).ready.split()[1]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[f"--disable-{name}" for name in QUIET])


@pytest.fixture
def page(browser, url):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.goto(url)
        yield page
    assert not errors


def fetch(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("POST" if body else "GET", path, body, headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def through_lead(mock, *moves, inputs=()):
    mock.on("supervisor", call("lead", instruction="Arrange it", inputs=inputs), call("finish", forward="lead-1"))
    mock.on("lead", call("clerk", instruction="Do it", inputs=inputs), call("finish", forward="clerk-1"))
    mock.on("clerk", *moves)


def submit(page, text):
    page.get_by_label("What should the team do?").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(text)


def test_a_task_with_a_file_is_submitted_watched_and_opened_step_by_step(page, mock):
    gate = Gate(lambda request: f"# Found\n\n**{request.results[0]}**")
    through_lead(mock, call("read", name="città.txt"), gate, inputs=["città.txt"])
    page.set_input_files("[type=file]", {"name": "città.txt", "mimeType": "text/plain", "buffer": b"Turin"})
    submit(page, "Read my file")
    expect(page.get_by_label("Tool call, clerk: read Turin")).to_be_visible()
    expect(page.locator(".lanes span")).to_have_text(["you", "supervisor", "lead", "clerk"])
    expect(page.locator(".badge")).to_have_text("running")
    gate.open()
    expect(page.locator(".markdown strong")).to_have_text("Turin")
    expect(page.locator(".row.arrow")).to_have_count(6)

    for role in ("clerk", "lead"):
        page.get_by_label(f"Model reply, {role}").last.click()
        expect(page.locator(".detail h2")).to_contain_text(role)
        prompt = page.locator("details", has_text="[system]").locator("pre").text_content()
        system, user, _, result = (message["content"] for message in mock.seen(role)[-1].messages)
        assert prompt.startswith(f"[system]\n{system}\n\n[user]\n{user}\n\n") and prompt.endswith(f"[tool]\n{result}")
    page.get_by_label("Tool call, clerk").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".detail")).to_contain_text("$0.0110")


def test_the_list_is_live_and_searchable_by_keyboard(page, team, mock):
    gate = Gate("Counted")
    through_lead(mock, gate)
    task = team.cli("submit", "Count the Äpfel", "--label", "shop=north").stdout.strip()
    team.cli("submit", "Count the pears")
    page.keyboard.press("/")
    page.keyboard.type("äpfel shop=north")
    expect(page.locator("a.task")).to_have_text([re.compile("running.*Äpfel.*220")])
    gate.open()
    expect(page.locator("a.task .badge")).to_have_text("done")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".figures")).to_contain_text(task)
    page.reload()  # the token is no longer in the address
    expect(page.locator(".markdown")).to_have_text("Counted")

    page.go_back()
    expect(page.get_by_text("Count the Äpfel")).to_be_visible()
    team.cli("prune", task)
    expect(page.get_by_text("Count the Äpfel")).to_be_hidden()


def test_a_call_is_denied_with_a_note_and_the_next_is_approved(page, mock):
    through_lead(mock, call("pay", amount=9007199254740993, memo="a\u202eb"), call("pay", amount=5), echo)
    submit(page, "Pay the bill")
    expect(page.locator(".values dd")).to_have_text(["9007199254740993", '"a\\u202eb"'])
    expect(page).to_have_title("(1) Hubspoke")
    page.get_by_label("Note").fill("Too much")
    page.get_by_role("button", name="Deny").click()
    expect(page.locator(".values dd")).to_have_text(["5"])
    assert "Too much" in mock.seen("clerk")[1].results[0]

    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.go_back()
    expect(page.locator(".markdown")).to_have_text("paid 5")
    expect(page.locator("[data-kind=person] b")).to_have_text(["asks approval", "denied", "asks approval", "approved"])


def test_the_team_shows_its_work_and_cancel_ends_it(page, mock):
    through_lead(mock, Gate())
    submit(page, "Think for ever")
    wait_for(lambda: mock.seen("clerk"))
    page.get_by_role("link", name="Team").click()
    clerk = page.locator(".team > li > ul > li > ul > li")
    expect(clerk.locator("h2, .figure, .badge")).to_have_text(["clerkworker", "1active", "0queued", "1 replica"])
    page.go_back()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel task").click()
    expect(page.locator(".badge")).to_have_text("cancelled")
    wait_for(lambda: mock.seen("clerk")[0].dropped)


def test_hostile_text_and_files_run_nothing_and_fetch_nothing(page, mock, url):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        far, asked = f"http://127.0.0.1:{outside.getsockname()[1]}/x", []
        page.on("request", lambda request: asked.append(request.url))
        markup = f"<script>window.ran=1</script><img src='{far}' onerror='window.ran=1'>"
        svg = f"""<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40" onload="fetch('{far}')">
            <image href="{far}" width="9" height="9"/><style>@import url({far});</style></svg>"""
        answer = f"{markup}\n\n![a]({far}) ![b](chart.svg) ![c](page.html) [d](javascript:window.ran=1) [e](/api/team)"
        saves = [call("save", name="chart.svg", text=svg), call("save", name="page.html", text=markup)]
        through_lead(mock, [*saves, call(markup)], call("pay", amount=1, memo=markup), answer)
        submit(page, markup)
        expect(page.locator(".approval")).to_contain_text(markup)
        page.get_by_label("Note").fill(markup)
        page.get_by_role("button", name="Approve", exact=True).click()

        expect(page.locator(".markdown")).to_contain_text(markup)
        expect(page.locator(".answer img")).to_have_js_property("naturalWidth", 40)
        assert [link.get_attribute("href") for link in page.locator(".markdown a").all()] == [far]
        with page.expect_download() as download:
            page.get_by_title("Save page.html").first.click()
        assert download.value.path().read_text() == markup
        for row in page.locator("[data-kind=tool], [data-kind=person]").all():
            with page.expect_response("**/step?*"):
                row.click()
        page.get_by_role("link", name="Tasks", exact=True).click()
        expect(page.locator("a.task").first).to_contain_text(markup)

        assert page.evaluate("window.ran") is None
        assert {urlsplit(one).netloc for one in asked if one.startswith("http")} == {urlsplit(url).netloc}
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()


def test_without_the_token_the_page_asks_for_it(page):
    page.evaluate("localStorage.clear()")
    assert page.reload().status == 401
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Search tasks")).to_be_visible()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9"}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_the_token_from_our_own_origin_and_host_gets_in(url, headers, status):
    assert fetch(url, "/api/tasks", **{"Authorization": f"Bearer {TOKEN}"} | headers)[0] == status


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        ("/api/tasks", "{", "not valid"),
        ("/api/tasks", '{"text": " "}', "empty"),
        ("/api/tasks", '{"text": "x", "files": [{"name": "../x", "data": ""}]}', "Cannot attach"),
        ("/api/tasks?limit=many", None, "limit"),
        ("/api/tasks/*", None, "no task id"),
        ("/api/tasks/nope/step", None, "no task nope"),
        ("/api/approvals", '{"id": "x.1", "decision": "approve"}', "no approval"),
    ],
)
def test_a_bad_request_is_explained(url, path, body, said):
    status, text = fetch(url, path, body, Authorization=f"Bearer {TOKEN}")
    assert status == 400 and said in json.loads(text)["error"]["message"]


def test_a_taken_port_is_explained(team, url):
    assert "--port" in team.cli("web", "--port", urlsplit(url).port, status=2).stderr


def test_with_no_model_the_page_opens_on_what_is_stored_and_stops_cleanly(stage):
    task = stage.cli("submit", "For later").stdout.strip()
    web = stage.start("web", "--port", 0)
    url = web.ready.split()[1]
    ask = lambda path: json.loads(fetch(url, f"/api/{path}?{urlsplit(url).query}")[1])  # noqa: E731
    assert [one["task"] for one in wait_for(lambda: ask("tasks")["tasks"])] == [task]
    assert "No team is running" in ask("status")["notice"]
    assert ask("team")[0]["backlog"]["waiting"] == 1
    web.terminate()
    assert web.wait() == 0 and "No model" in web.log.read_text()


PIECES = ["[", "](", ")", "![", "<", ">", "<b>", "http://x", "javascript:x", "a.png", "*", "`", "\n", "# ", "|", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_markdown_gives_only_harmless_elements(text):
    elements = render(text + "\n\n![x](http://x) <javascript:x> [y](data:image/png;base64,AA)", {"a.png"})
    while elements:
        if not isinstance(element := elements.pop(), str):
            tag, attributes, children = element
            assert re.fullmatch("p|br|hr|pre|code|em|strong|ul|li|blockquote|h[1-6]|a|picture|file", tag)
            assert attributes.get("href", "http://").startswith("http://") and "src" not in attributes
            elements += children


def test_markdown_that_is_too_deep_stays_plain():
    text = "*a " * 3000 + "b* " * 3000
    assert render(text, ()) == [("pre", {}, [text])]
