"""The OpenAPI document, and the page that shows it."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from opwire_app import Settings, create_app
from opwire_ops.graph import registry
from tests.support.servers import JSON, MSGPACK


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def operations(document):
    return [(method, path, operation) for path, item in document["paths"].items() for method, operation in item.items()]


def test_it_is_the_applications_own_and_has_every_route(document, tmp_path):
    app = create_app(Settings(store=tmp_path))
    assert app.openapi() == document
    served = {(method, x.path_format) for x in iter_route_contexts(app.routes) for method in x.methods or ()}
    hidden = {pair for pair in served if pair[0] != "HEAD"} - {(m.upper(), path) for m, path, _ in operations(document)}
    pages = {("GET", path) for path in ("/", "/docs", "/docs/oauth2-redirect", "/openapi.json")}
    assert hidden == {*pages, ("GET", "/v2/"), ("POST", "/ops/{name}")}


def test_every_operation_has_an_id_and_a_typed_reply_and_every_reference_resolves(document):
    ids = [operation["operationId"] for _, _, operation in operations(document)]
    assert len(ids) == len(set(ids)) > len(registry.all_ops())
    for _, path, operation in operations(document):
        replies = operation["responses"]
        assert "204" in replies or all(x["schema"] for x in replies["200"]["content"].values()), path
        assert replies["default"]["content"][JSON]["schema"] == {"$ref": "#/components/schemas/Error"}
    assert set(re.findall(r"#/components/schemas/([^']+)", str(document))) == set(document["components"]["schemas"])


def test_each_op_has_a_model_of_its_name_and_fields_in_both_media_types(document):
    for op in registry.all_ops():
        operation = document["paths"][f"/ops/{op.op_name}"]["post"]
        assert operation["operationId"] == op.op_name
        for media in (JSON, MSGPACK):
            assert operation["requestBody"]["content"][media]["schema"]["$ref"].endswith(f"/{op.__name__}")
            assert operation["responses"]["200"]["content"][media]["schema"]["$ref"].endswith("/Result")
        properties = document["components"]["schemas"][op.__name__]["properties"]
        assert set(properties) == {*op._fields, "backend", "into"}
        assert not any("default" in each for each in properties.values())  # openapi-typescript would require those


def test_every_example_runs(server, document):
    order = {"/tensors/{name}": 0, "/tables/{name}": 0, "/graphs/{name}": 1}  # what the later examples use is put first
    for method, path, operation in sorted(
        operations(document), key=lambda x: order[x[1]] if x[0] == "put" else 2 + (x[0] == "delete")
    ):
        values = {x["name"]: x["schema"]["examples"][0] for x in operation.get("parameters", []) if x["in"] == "path"}
        if path == "/restore":  # whose body is what a backup gave
            tar = {"content": server.http.get("/backup").content, "headers": {"Content-Type": "application/x-tar"}}
            assert server.http.post(path, **tar).status_code == 200
            continue
        example = operation.get("requestBody", {}).get("content", {}).get(JSON, {}).get("example")
        response = server.http.request(method, path.format(**values), json=example)
        assert str(response.status_code) in operation["responses"], response.text


def test_the_page_needs_no_internet(server):
    links = re.findall(r'(?:src|href)="([^"]+)"', server.http.get("/", follow_redirects=True).text)
    assert len(links) >= 2
    assert all(link.startswith("/") and server.http.get(link).status_code == 200 for link in links)
