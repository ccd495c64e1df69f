import contextlib
import json
import re
from pathlib import Path

import grpc
import psutil
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_tools import protoc

from selector import limits
from selector.api.proto import adpick_v1_pb2 as pb
from selector.errors import Unavailable
from selector.events.schema import decode_impression
from selector.local.adpick import Server
from selector.local.ports import free_port
from tests.client.live import CLIENT_TOKEN
from tests.support.waiting import wait_for

Code = grpc.StatusCode
SERVING = health_pb2.HealthCheckResponse.SERVING
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def call(address, method, body, token=CLIENT_TOKEN, timeout=60):
    with grpc.insecure_channel(address, OWN_CONNECTION) as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return channel.unary_unary(f"/adpick.v1.Selector/{method}")(body, timeout, metadata)


def message(fields):
    return json_format.ParseDict(fields, pb.SelectRequest())


def select(address, fields, **options):
    body = message(fields).SerializeToString()
    return pb.Decision.FromString(call(address, "Select", body, **options))


def select_batch(address, requests, **options):
    body = pb.SelectBatchRequest(requests=requests).SerializeToString()
    return pb.SelectBatchResponse.FromString(
        call(address, "SelectBatch", body, **options)
    ).decisions


def refusal(action, *args, **options):
    with pytest.raises(grpc.RpcError) as raised:
        action(*args, **options)
    return raised.value.code(), dict(raised.value.trailing_metadata()).get("adpick-error-code")


def health(address, service=""):
    with grpc.insecure_channel(address, OWN_CONNECTION) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        return health_pb2_grpc.HealthStub(channel).Check(request, 60, wait_for_ready=True).status


def select_stream(address, bodies, token=CLIENT_TOKEN):
    with grpc.insecure_channel(address, OWN_CONNECTION) as channel:
        stream = channel.stream_stream("/adpick.v1.Selector/SelectStream")
        replies = stream(iter(bodies), 60, [("authorization", f"Bearer {token}")])
        return list(map(pb.Decision.FromString, replies))


def without_ids(reply):
    return json.loads(re.sub(r'"decision_id": "[^~]*', '"decision_id": "', json.dumps(reply)))


def test_the_generated_code_matches_the_proto(tmp_path):
    folder, included = Path(pb.__file__).parent, Path(protoc.__file__).parent / "_proto"
    flags = [f"-I{folder}", f"-I{included}", f"--python_out={tmp_path}", "adpick_v1.proto"]
    assert protoc.main(["protoc", *flags]) == 0
    fresh, shipped = (
        re.search(r"AddSerializedFile\(.*", (place / "adpick_v1_pb2.py").read_text())[0]
        for place in (tmp_path, folder)
    )
    assert fresh == shipped, "run `make proto`"


def test_grpc_and_http_make_the_same_decisions(live):
    arms = [{"name": "a", "payload": {"id": 2**63 - 1}}, {"name": "b", "coefficients": {"x": 1}}, 7]
    features = [{"name": "device", "categories": ["phone", 2]}]
    live.create("same", arms, sticky=True, control="a", holdout=0.2, features=features)
    candidates = [
        {"id": "one", "bid": 3, "scores": {"a": 0.25, "7": 0.125}, "features": {"x": -1}},
        {"id": "two", "scores": {"a": 0.5, "7": 0.5}, "features": {"x": 2}},
    ]
    served = set()
    for unit in range(20):
        fields = {"experiment": "same", "unit": f"ü{unit}", "candidates": candidates, "slots": 2}
        fields |= {"context": {"device": 2, "tags": ["x", None, True]}}
        fields |= {"arms": ["b", 7]} if unit % 2 else {}
        reply = json_format.MessageToDict(select(live.grpc, fields))
        assert decode_impression(json.dumps(reply).encode()).decision_id == reply["decision_id"]
        reply["payload"] = json.loads(reply.pop("payload_json", "null"))
        assert without_ids(reply) == without_ids(live.select(**fields).json())
        served.add(reply["arm"])
    assert served == {"a", "b", "7"}


@pytest.mark.parametrize(
    ("fields", "status", "http_status"),
    [
        ({"experiment": "nobody's"}, Code.NOT_FOUND, 404),
        ({"experiment": ""}, Code.INVALID_ARGUMENT, 400),
        ({"experiment": "✓" * limits.MAX_NAME_LENGTH}, Code.NOT_FOUND, 404),
        ({"arms": []}, Code.FAILED_PRECONDITION, 409),
        ({"arms": [1.5]}, Code.INVALID_ARGUMENT, 400),
        ({"arms": ["a"] * (limits.MAX_ARMS + 5)}, Code.INVALID_ARGUMENT, 400),
        ({"slots": 0}, Code.INVALID_ARGUMENT, 400),
        ({"candidates": [{"id": "x"}]}, Code.INVALID_ARGUMENT, 400),
        ({"context": {"x": "y" * limits.MAX_CONTEXT_BYTES}}, Code.RESOURCE_EXHAUSTED, 413),
        ({"context": {"x": [0] * limits.MAX_CONTEXT_BYTES}}, Code.RESOURCE_EXHAUSTED, 413),
        ({"context": json.loads('{"x":' * 30 + "1" + "}" * 30)}, Code.INVALID_ARGUMENT, 400),
    ],
)
def test_errors_have_the_codes_that_http_gives(live, name, fields, status, http_status):
    fields = {"experiment": name, **fields}
    reply = live.select(**fields)
    assert reply.status_code == http_status
    assert refusal(select, live.grpc, fields) == (status, reply.json()["error"]["code"])


@pytest.mark.parametrize("token", [None, "wrong"])
def test_both_methods_need_the_token(live, token):
    for method in ("Select", "SelectBatch"):
        refused = refusal(call, live.grpc, method, b"", token)
        assert refused == (Code.UNAUTHENTICATED, "unauthorized")


def test_what_is_not_a_request_or_is_too_large_is_refused(live, name):
    assert refusal(call, live.grpc, "Select", b"\xff\xff") == (Code.INVALID_ARGUMENT, "invalid")
    not_a_number = pb.SelectRequest(experiment=name, context={"x": float("nan")})
    refused = refusal(call, live.grpc, "Select", not_a_number.SerializeToString())
    assert refused == (Code.INVALID_ARGUMENT, "invalid")
    huge = bytes(limits.MAX_BODY_BYTES + 1)
    assert refusal(call, live.grpc, "Select", huge)[0] == Code.RESOURCE_EXHAUSTED
    many = [pb.SelectRequest(experiment=name)] * (limits.MAX_BATCH + 1)
    assert refusal(select_batch, live.grpc, many) == (Code.RESOURCE_EXHAUSTED, "too_large")


def test_a_huge_context_is_refused_unparsed(live, name):
    garbled = b"\x22\x80\x80\x80\x01" + b"\xff" * 2**21  # Field 4, which is no Struct.
    assert refusal(call, live.grpc, "Select", garbled) == (Code.RESOURCE_EXHAUSTED, "too_large")
    contexts = ({"x": "y" * 2**21}, {"x": "y"})
    huge, small = select_batch(live.grpc, [{"experiment": name, "context": c} for c in contexts])
    assert (huge.error.code, small.decision.context["x"]) == ("too_large", "y")


def test_a_batch_keeps_its_order_with_errors_in_place(live, name):
    requests = [message({"experiment": name if n % 7 else "?", "unit": str(n)}) for n in range(200)]
    outcomes = select_batch(live.grpc, requests)
    got = [each.error.code if each.HasField("error") else each.decision.unit for each in outcomes]
    assert got == [str(n) if n % 7 else "unknown_experiment" for n in range(200)]


def test_a_stream_keeps_its_order_and_outlives_bad_requests(live, name):
    requests = [message({"experiment": name if n % 7 else "?", "unit": str(n)}) for n in range(200)]
    ads = [{"id": str(n), "bid": n, "scores": {"a": 0.5, "b": 0.5}} for n in range(5000)]
    requests.append(message({"experiment": name, "candidates": ads}))
    bad, *made, large = select_stream(
        live.grpc, [b"\xff", *(r.SerializeToString() for r in requests)]
    )
    got = [each.error.code or each.unit for each in made]
    assert got == [str(n) if n % 7 else "unknown_experiment" for n in range(200)]
    assert (bad.error.code, bad.decision_id, large.ads[0].bid) == ("invalid", "", 4999)
    refused = refusal(select_stream, live.grpc, [b""], token="wrong")
    assert refused == (Code.UNAUTHENTICATED, "unauthorized")


def test_a_call_ends_at_its_deadline_and_the_server_goes_on(live, name):
    with live.hanging():
        refused = refusal(select, live.grpc, {"experiment": name}, timeout=0.1)
    assert refused[0] == Code.DEADLINE_EXCEEDED
    assert select(live.grpc, {"experiment": name}).experiment == name


def test_health_needs_no_token(live):
    assert health(live.grpc) == health(live.grpc, "adpick.v1.Selector") == SERVING


def test_a_server_with_no_snapshot_is_not_serving(live, own_redis, tmp_path):
    own_redis.kill()
    port = free_port()
    settings = type(live.stack.settings)(**dict(live.stack.settings) | {"redis": own_redis.url})
    with contextlib.ExitStack() as stack:
        server = Server(settings, tmp_path, args=[f"--grpc-port={port}"])
        server.launch()
        stack.callback(server.kill)
        assert health(f"127.0.0.1:{port}") == health_pb2.HealthCheckResponse.NOT_SERVING
        refused = refusal(select, f"127.0.0.1:{port}", {"experiment": "unheard of"})
        assert refused == (Code.UNAVAILABLE, "not_ready")


def test_a_second_server_cannot_take_the_port(live, tmp_path):
    args = ["--workers=2", f"--grpc-port={live.grpc.split(':')[1]}"]
    with pytest.raises(Unavailable, match="cannot listen"):
        Server(live.stack.settings, tmp_path, args=args).start()


def test_every_worker_answers_on_the_one_port(live, name, tmp_path):
    port, processes = free_port(), set()
    args = ["--workers=2", f"--grpc-port={port}"]

    def both_answered():
        with contextlib.suppress(grpc.RpcError):
            processes.add(select(f"127.0.0.1:{port}", {"experiment": name}).decision_id[:24])
        return len(processes) == 2

    with Server(live.stack.settings, tmp_path, args=args) as server:
        wait_for(both_answered)
        workers = psutil.Process(server.pid).children()
    assert not psutil.wait_procs(workers, timeout=30)[1]
