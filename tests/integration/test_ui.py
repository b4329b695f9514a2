"""The page in headless Chromium, and `airflow ariadne`, on one real Airflow."""

import json
import re
import shutil
import socket
from contextlib import ExitStack
from importlib.metadata import version
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from airflow_provider_ariadne.core import IndexCatalog, Regular
from airflow_provider_ariadne.core.errors import UnreadableFileError
from tests.integration.deployment.lake import land
from tests.integration.servers.airflow import airflow_servers
from tests.integration.servers.process import wait_for
from tests.support.lakes import numbered, write
from tests.support.tables import Delta

MARKUP = "<img src=x onerror=alert(1)>\"'"
LIGHT, DARK = "rgb(255, 255, 255)", "rgb(11, 18, 32)"
ROUTES = [("GET", ""), ("GET", "parts/catalog"), ("GET", "parts/pending"), ("POST", "parts/locate")]
DAG = """
from airflow.sdk import DAG
from airflow_provider_ariadne.operators.index import AriadneUpdateIndexOperator

with DAG("refresh"):
    AriadneUpdateIndexOperator(task_id="update", index_name="{{ 'scheduled' }}", ariadne_conn_id="in_database")
"""

HAS_TEAMS = not version("apache-airflow").startswith("3.1.")
LONG = "customer_orders_with_their_line_items_and_shipping_events_by_region"

expect.set_options(timeout=180_000)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    catalog = IndexCatalog(root / "indexes")
    numbered(root / "orders", files=4)
    orders = catalog.create("orders", sources=[root / "orders"], columns=[Regular("id")])
    orders.update()
    (root / "orders/f0.parquet").unlink()
    orders.update()
    write(root / "orders/late.parquet", id=[99], name=["late"])

    write(root / MARKUP / f"{MARKUP}.parquet", {MARKUP: [MARKUP]})
    catalog.create("odd", sources=[root / MARKUP], columns=[Regular(f"`{MARKUP}`")]).update()
    write(root / MARKUP / f"new {MARKUP}.parquet", {MARKUP: ["other"]})

    write(root / LONG / "a.parquet", {LONG: [1]})
    catalog.create(LONG, sources=[root / LONG], columns=[Regular(LONG)], exclude=["**/manifest"]).update()
    write(root / LONG / "b.parquet", {LONG: [2], "note": ["new"]})
    catalog.get(LONG).update()
    for name in "cd":
        (root / LONG / f"{name}.parquet").write_text("not Parquet")
    with pytest.raises(UnreadableFileError):
        catalog.get(LONG).update()

    write(root / "lost/a.parquet", id=[1])
    catalog.create("lost", sources=[root / "lost"], columns=["id"]).update()
    shutil.rmtree(root / "lost")

    catalog.create("empty", sources=[root / "nothing"])
    catalog.create("damaged", sources=[root / "orders"], columns=[Regular("id")]).update()
    for manifest in (root / "indexes/damaged").rglob("*.json"):
        manifest.write_text("{}")

    numbered(root / "scheduled", files=2)
    IndexCatalog(root / "others").create("scheduled", sources=[root / "scheduled"], columns=[Regular("id")])
    IndexCatalog(root / "sales").create("leads", sources=[root / "scheduled"])
    (root / "dags").mkdir()
    (root / "dags/refresh.py").write_text(DAG)
    return root


@pytest.fixture(scope="module")
def silent_store():
    """It takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        extra = {"region_name": "us-east-1", "endpoint_url": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        yield {"conn_type": "aws", "login": "key-id", "password": "planted-secret", "extra": extra}


@pytest.fixture(scope="module")
def airflow(root, silent_store):
    connections = {
        "ariadne_default": {"conn_type": "ariadne", "extra": {"storage_path": str(root / "indexes")}},
        "unfinished": {"conn_type": "ariadne"},
        "unrelated": {"conn_type": "generic", "extra": {"storage_path": str(root / "indexes")}},
        "silent_store": silent_store,
    }
    users = "admin:admin,viewer:viewer,member:op:sales,stranger:op"
    teams = {"AIRFLOW__CORE__MULTI_TEAM": "true", "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": users}
    teams["AIRFLOW_CONN__SALES___IN_VARIABLE"] = json.dumps(
        {"conn_type": "ariadne", "extra": {"storage_path": str(root / "sales")}}
    )
    options = {"env": teams, "teams": ["sales"]} if HAS_TEAMS else {}
    with airflow_servers(root / "airflow", root / "dags", connections, components=["api-server"], **options) as airflow:
        add_connection(airflow, "in_database", {"storage_path": str(root / "others")})
        yield airflow


def add_connection(airflow, conn_id, extra, **fields):
    fields |= {"connection_id": conn_id, "conn_type": "ariadne", "extra": json.dumps(extra)}
    airflow.api("POST", "connections", json=fields)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("Run tests/integration/install_browser.sh first.")
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def visit(airflow, browser):
    """Opens a path as a user. The test fails if a page of ours asks another host, shows a dialog or raises."""
    faults = []

    def watch(request):
        if not request.url.startswith((f"{airflow.url}/", "data:")) and request.frame.url.startswith(
            f"{airflow.url}/ariadne/"
        ):
            faults.append(request.url)

    def open_page(path, user="admin", **options):
        context = contexts.enter_context(browser.new_context(**options))
        context.set_default_timeout(180_000)
        if user:
            context.add_cookies([{"name": "_token", "value": airflow.token(user), "url": airflow.url}])
        context.on("request", watch)
        context.on("dialog", faults.append)
        context.on("weberror", lambda event: "/ariadne/" in (event.error.stack or "") and faults.append(event.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
        page = context.new_page()
        page.goto(f"{airflow.url}/{path}")
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not faults


def framed(page):
    return page.frame_locator("iframe[title=Ariadne]")


def find(page, key):
    page.get_by_label("Key").fill(key)
    page.get_by_role("button", name="Find files").click()
    return page.locator("#locate")


def ask(airflow, method, route, user, **query):
    headers = {"Authorization": f"Bearer {airflow.token(user)}"} if user else {}
    key = {"column": "id", "value": "17"} if method == "POST" else None
    return airflow.http.request(method, f"ariadne/{route}", params=query, headers=headers, json=key)


def test_from_the_menu_to_the_files_of_a_key(airflow, visit, root):
    stored = {path: path.stat().st_mtime_ns for path in (root / "indexes").rglob("*")}
    outer = visit("")
    outer.get_by_role("link", name="Ariadne").click()
    page = framed(outer)
    expect(page.locator("h2")).to_have_text(
        ["ariadne_default", "in_database", *["in_variable"] * HAS_TEAMS, "unfinished"]
    )
    expect(page.get_by_role("alert")).to_contain_text("'unfinished' has no storage_path")
    expect(page.get_by_role("row", name="damaged")).to_contain_text("can't be read")
    expect(page.get_by_role("row", name="empty")).to_contain_text("1 source not found")
    expect(page.get_by_role("row", name="lost").get_by_role("cell").last).to_have_text("Source is gone")
    cells = page.get_by_role("row", name="orders id").get_by_role("cell")
    expect(cells).to_contain_text(["orders", "id", "3", "kB", "kB", "ago", "1 new"])

    page.get_by_role("link", name="orders", exact=True).click()
    expect(page.locator("#pending li")).to_have_text(f"{root}/orders/late.parquet new")
    expect(page.locator("#history li").first).to_contain_text("1 removed 3 files")
    expect(page.locator("#history rect.added")).to_have_count(1)
    found = find(page, "17")
    expect(found.locator("li code")).to_have_text([f"{root}/orders/f1.parquet", f"{root}/orders/late.parquet"])
    expect(found.locator("li").last).to_contain_text("not yet indexed")
    sizes = {path.name: path.stat().st_size for path in (root / "orders").iterdir()}
    skipped = 100 * (sizes["f2.parquet"] + sizes["f3.parquet"]) / sum(sizes.values())
    assert float(found.locator("progress").get_attribute("value")) == pytest.approx(skipped, abs=0.1)
    expect(found.locator(".sought")).to_have_text("id = 17")
    page.get_by_label("Key").press("8")
    expect(found.locator(".sought, li")).to_have_count(0)
    expect(find(page, "7,42").get_by_role("alert")).to_contain_text("one key at a time")
    expect(find(page, "seventeen").get_by_role("alert")).to_contain_text(re.compile("long.*42"))

    assert stored == {path: path.stat().st_mtime_ns for path in (root / "indexes").rglob("*")}
    assert "java" not in {process.name() for process in airflow.servers["api-server"].family()}


def test_back_forward_reload_and_the_menu_all_lead_where_they_should(visit):
    outer = visit("plugin/ariadne")
    page, menu = framed(outer), outer.get_by_role("link", name="Ariadne")
    the_list, the_index = page.get_by_role("link", name="orders", exact=True), page.locator("#locate")
    for step, wanted in [
        (the_list.click, the_index),
        (lambda: outer.evaluate("history.back()"), the_list),
        (lambda: outer.evaluate("history.forward()"), the_index),
        (outer.reload, the_index),
        (menu.click, the_list),
        (lambda: outer.evaluate("history.back()"), the_index),
    ]:
        step()
        expect(wanted).to_be_visible()
        # Only once the parts have come is it certain that the page didn't bounce.
        expect(page.get_by_text("1 new").first).to_be_visible()
        assert wanted.is_visible()


@pytest.mark.parametrize(("entry", "path"), [("Dags", "dags"), ("Home", ""), ("Assets", "assets")])
def test_airflows_menu_leads_away_from_an_index_on_a_slow_machine(airflow, visit, entry, path):
    outer = visit("plugin/ariadne?connection=ariadne_default&index=orders")
    expect(framed(outer).get_by_text("1 new")).to_be_visible()
    visited = []
    outer.on("framenavigated", lambda frame: visited.append(urlsplit(frame.url).path))
    outer.context.new_cdp_session(outer).send("Emulation.setCPUThrottlingRate", {"rate": 6})
    outer.get_by_role("link", name=entry, exact=True).last.click()
    expect(outer.locator("iframe[title=Ariadne]")).to_have_count(0)
    assert (urlsplit(outer.url).path, set(visited)) == (f"/{path}", {f"/{path}"})


def test_a_table_with_deletion_vectors(visit, root):
    table = Delta(root / "delta")
    for ids in (range(10), range(10, 20)):
        table.append({"id": ids})
    index = IndexCatalog(root / "others").create("payments", sources=[table.path], columns=["id"])
    index.update()
    table.set_deleted(0, [2])
    page = visit("ariadne/?connection=in_database&index=payments")
    expect(page.locator("#pending")).to_contain_text("new commit")
    expect(find(page, "3")).to_contain_text("1 of 2 files can hold it")
    index.update()
    page.reload()
    expect(page.locator("#pending")).to_contain_text("Up to date")
    expect(page.locator("#history li")).to_contain_text(["no file changed", "2 added", "create"])
    expect(page.locator("#history li")).to_have_count(3)


def test_an_index_on_s3(request, airflow, visit):
    pytest.importorskip("airflow.providers.amazon")
    s3 = request.getfixturevalue("s3")
    catalog = IndexCatalog(f"{(bucket := s3.new_bucket())}/indexes", storage_options=s3.storage_options)
    for number in range(2):
        land(catalog.storage, f"{bucket}/orders", number)
    catalog.create("remote", sources=[f"{bucket}/orders"], columns=["id"]).update()
    land(catalog.storage, f"{bucket}/orders", 2)
    store = s3.connection | {"connection_id": "minio", "extra": json.dumps(s3.connection["extra"])}
    airflow.api("POST", "connections", json=store)
    add_connection(airflow, "on_s3", {"storage_path": catalog.storage_path, "storage_conn_id": "minio"})
    page = visit("ariadne/?connection=on_s3")
    expect(page.get_by_role("row", name="remote")).to_contain_text("1 new")
    page.get_by_role("link", name="remote").click()
    expect(find(page, "17").locator("li code")).to_have_text([f"{bucket}/orders/{n}.parquet" for n in (1, 2)])
    assert s3.secret_key not in page.content()
    airflow.request("DELETE", "connections/on_s3").raise_for_status()


def test_nothing_is_cut_off_in_a_narrow_frame(visit):
    def assert_all_fits():
        cut_off = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.id || each.tagName)"
        for width in (1000, 700, 390):
            outer.set_viewport_size({"width": width, "height": 1600})
            wait_for(lambda width=width: 0 < width - page.locator("html").bounding_box()["width"] < 200, "the resize")
            assert page.locator("html, section").evaluate_all(cut_off) == [], width

    page = framed(outer := visit("plugin/ariadne"))
    expect(page.get_by_text("2 unreadable")).to_be_visible()
    assert_all_fits()
    page.get_by_role("link", name=LONG).click()
    expect(find(page, "1").get_by_role("alert")).to_contain_text("take them out with ariadne delete-files")
    for part in ("#locate", "#pending"):
        expect(page.locator(f"{part} li")).to_contain_text([re.compile(rf"{name}\.parquet.*Parquet") for name in "cd"])
    expect(page.locator("#pending")).to_contain_text("Excluding **/manifest")
    expect(page.locator("#history")).to_contain_text("Schema: added note: string")
    assert_all_fits()
    assert page.get_by_label("Key").bounding_box()["width"] > 120


def test_a_store_that_hangs_holds_up_no_other_connection(airflow, visit):
    add_connection(airflow, "a_silent_one", {"storage_path": "s3://lake/indexes", "storage_conn_id": "silent_store"})
    page = visit("ariadne/")
    expect(page.get_by_role("link", name="scheduled")).to_be_visible()
    assert "Loading" in page.locator("section").first.inner_text()
    expect(page.locator("section").first).to_contain_text("gave no answer in 15 seconds")
    airflow.request("DELETE", "connections/a_silent_one").raise_for_status()


@pytest.mark.skipif(not HAS_TEAMS, reason="Teams own connections since Airflow 3.2.")
def test_a_teams_connections_show_to_that_team_only(airflow, root):
    add_connection(airflow, "of_sales", {"storage_path": str(root / "sales")}, team_name="sales")
    for connection in ("of_sales", "in_variable"):
        for user, is_shown in [("member", True), ("stranger", False)]:
            assert (connection in ask(airflow, "GET", "", user).text) == is_shown
            assert ask(airflow, "GET", "", user, connection=connection, index="leads").is_success == is_shown


def test_markup_in_names_and_keys_stays_text(visit, root):
    page = visit("ariadne/?connection=ariadne_default&index=odd")
    expect(page.locator("#pending li")).to_contain_text(f"new {MARKUP}.parquet")
    expect(page.locator("#columns td").first).to_contain_text(MARKUP)
    expect(find(page, MARKUP).locator("li code").first).to_have_text(f"{root}/{MARKUP}/{MARKUP}.parquet")
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("link", name="Ariadne").click()
    expect(page.get_by_role("row", name="odd")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)

    page = visit(f"ariadne/?connection={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text("<img src=x")
    expect(page.locator("main img")).to_have_count(0)


def test_the_theme_is_airflows(visit):
    page = visit("plugin/ariadne", color_scheme="dark")
    body = framed(page).locator("body")
    expect(body).to_have_css("background-color", DARK)
    page.get_by_role("button", name="User").click()
    page.get_by_role("menuitem", name="Appearance").click()
    page.get_by_role("menuitemradio", name="Light").click()
    expect(body).to_have_css("background-color", LIGHT)


@pytest.mark.parametrize(("user", "message"), [(None, "Log in to Airflow"), ("viewer", "needs the permission")])
def test_other_users_are_told_why_they_see_nothing(visit, user, message):
    expect(visit("ariadne/", user).get_by_role("alert")).to_contain_text(message)


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_every_route_needs_the_permission_to_read_the_connection(airflow, root, method, route):
    for user, status in [(None, 401), ("viewer", 403), ("admin", 200)]:
        reply = ask(airflow, method, route, user, connection="ariadne_default", index="orders")
        assert (reply.status_code, str(root) in reply.text) == (status, user == "admin")


@pytest.mark.parametrize(
    ("connection", "index", "status", "message"),
    [
        ("ariadne_default", "empty", 200, "No column is indexed yet"),
        ("ariadne_default", "missing", 404, "There is no index"),
        ("ariadne_default", "../others/scheduled", 422, "name an index"),
        ("ariadne_default", "damaged", 422, "damaged"),
        ("unrelated", "orders", 404, "of the type ariadne"),
    ],
)
def test_an_index_that_has_nothing_to_show(airflow, connection, index, status, message):
    reply = ask(airflow, "GET", "", "admin", connection=connection, index=index)
    assert reply.status_code == status
    assert message in reply.text


def test_a_task_links_to_the_index_that_it_refreshed(airflow, visit):
    airflow.start("dag-processor")
    airflow.start("scheduler")
    run_id = airflow.trigger("refresh")
    assert airflow.finish("refresh", run_id) == {"update": "success"}
    # A task stores its links after it has reported its success.
    links = f"dags/refresh/dagRuns/{run_id}/taskInstances/update/links"
    wait_for(lambda: airflow.api("GET", links)["extra_links"]["Ariadne"], "the task's link")
    airflow.stop("scheduler")
    airflow.stop("dag-processor")

    task = visit(f"dags/refresh/runs/{run_id}/tasks/update/details")
    link = task.locator("a[target]", has_text="Ariadne")
    task.goto(link.evaluate("link => link.href"))  # Some versions of Airflow would open a new tab.
    page = framed(task)
    expect(page.locator("h1")).to_contain_text("scheduled")
    expect(page.locator(".figures")).to_contain_text("2 files")
    expect(page.locator("#pending")).to_contain_text("Up to date")
    page.get_by_role("link", name="Ariadne").click()
    expect(page.get_by_role("link", name="orders", exact=True)).to_be_visible()
    task.evaluate("history.back()")
    expect(page.locator("h1")).to_contain_text("scheduled")


@pytest.mark.skipif(version("apache-airflow").startswith("3.1."), reason="Providers add commands since Airflow 3.2.")
def test_airflows_command_has_ours_and_finds_connections(airflow, root):
    assert f"{root}/orders/f1.parquet\n" in airflow.command("ariadne", "locate", "orders", "id=17")
    assert '"name": "scheduled"' in airflow.command("ariadne", "list", "--conn-id", "in_database", "--json")
