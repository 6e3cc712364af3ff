import httpx
import pytest

from stateward.machines.practice import Service


@pytest.fixture
def served():
    made = []
    routes = {
        "POST /things": lambda request: made.append(request.body) or (201, len(made)),
        "GET /things/{name}": lambda request: request.params,
        "GET /broken": lambda request: 1 / 0,
    }
    with Service(routes) as service, httpx.Client(base_url=service.url, trust_env=False) as client:
        yield service, client, made


def test_routes_get_their_names_and_query(served):
    _, client, _ = served
    assert client.get("/things/a%20b?page=2").json() == {"name": "a b", "page": "2"}
    statuses = [client.get("/things"), client.get("/broken"), client.post("/things", content="{")]
    assert [reply.status_code for reply in statuses] == [404, 500, 400]


def test_faults_are_used_in_order_and_do_no_work(served):
    service, client, made = served
    service.fail("POST /things", 429, times=1, retry_after=2)
    service.fail("POST /things")
    assert client.post("/things", json=1).headers["Retry-After"] == "2"
    client.post("/things", json=2), client.post("/things", json=3)
    service.mend()
    client.post("/things", json=4)
    assert [request.status for request in service.requests] == [429, 503, 503, 201] and made == [4]


@pytest.mark.parametrize("handled", [True, False])
def test_a_dropped_reply_may_or_may_not_have_done_the_work(served, handled):
    service, client, made = served
    service.drop("POST /things", handled=handled)
    with pytest.raises(httpx.RemoteProtocolError):
        client.post("/things", json=1)
    assert made == [1] * handled and client.post("/things", json=2).status_code == 201


def test_a_fault_on_an_unknown_route_is_refused(served):
    with pytest.raises(ValueError, match="POST /things"):
        served[0].fail("POST /thing")
