"""Real servers on loopback, in a thread or in a process, and the models that they serve."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

import tensorwright as tw
from tensorwright._sources.options import ModelKeywords, ModelOptions
from tensorwright.serving import Client, Function, serve
from tensorwright.serving._options import DEFAULT_LIMITS, Options
from tensorwright.serving._server.ports import Ports
from tensorwright.serving._server.server import Server
from tests.support.models import parse

ROOT = Path(__file__).parents[2]
WAYS = [
    ("kserve", "http"),
    ("kserve", "grpc"),
    ("tensorflow", "http"),
    ("tensorflow", "grpc"),
    ("hydrosphere2", "grpc"),
    ("hydrosphere3", "grpc"),
    ("hydrosphere3-application", "grpc"),
]


@dataclass
class Running:
    """A server's two addresses."""

    http: str
    grpc: str

    def client(self, model="m", protocol="kserve", transport="http", **options):
        return Client(getattr(self, transport), model, protocol, **options)

    def connection(self):
        return http.client.HTTPConnection(urlsplit(self.http).netloc, timeout=60)

    def request(self, path, body=None, headers=None, method=None):
        """The status and body of a GET, or of a POST of `body`. JSON is written and parsed."""
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        with contextlib.closing(self.connection()) as connection:
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            content = response.read()
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.loads(content) if is_json else content

    @property
    def target(self):
        return urlsplit(self.grpc).netloc

    def channel(self):
        import grpc

        return grpc.insecure_channel(self.target, [("grpc.enable_http_proxy", 0)])

    def call(self, method, message, **options):
        """The code, and the reply's bytes or the error's details."""
        import grpc

        data = message if isinstance(message, bytes) else message.SerializeToString()
        with self.channel() as channel:
            try:
                return "OK", channel.unary_unary(method)(data, **{"timeout": 60} | options)
            except grpc.RpcError as error:
                return error.code().name, error.details()

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.request("/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples]
        wanted = f"tensorwright_{name}"
        return sum(
            s.value for s in samples if s.name == wanted and labels.items() <= s.labels.items()
        )


def options(**settings):
    defaults = {"http_port": 0, "grpc_port": 0, "pad": {}, "poll_interval": 0.05, "name": "m"}
    defaults |= {"drain_timeout": 5, "limits": DEFAULT_LIMITS, "inputs": {}}
    chosen = serve.__kwdefaults__ | defaults | settings
    of_models = {name: chosen.pop(name) for name in ModelKeywords.__annotations__ if name in chosen}
    return Options(**chosen, model_options=ModelOptions(**of_models))


@contextlib.contextmanager
def serving(source, **settings):
    """One worker in a thread of this process. A single model is called `m`."""
    chosen = options(**settings)
    ready, failures = threading.Event(), []

    def run():
        try:
            server.run(ready.set)
        except BaseException as error:
            failures.append(error)
            ready.set()

    with Ports(chosen) as ports:
        server, thread = Server(source, chosen, ports), threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            assert ready.wait(120)
            if not failures:
                yield Running(ports.http_url, ports.grpc_url)
        finally:
            server.stop()
            thread.join(60)
    if failures:
        raise failures[0]


@dataclass
class Process(Running):
    """A server in a process of its own."""

    process: subprocess.Popen
    lines: list

    def events(self, name):
        entries = [json.loads(line) for line in list(self.lines) if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]


@contextlib.contextmanager
def started(command, **options):
    """A process that is ended on leaving."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


@contextlib.contextmanager
def serve_command(*arguments, env=None, program=(sys.executable, "-m", "tensorwright"), cwd=ROOT):
    """`tensorwright serve`, on free ports."""
    ports = "--http-port", 0, "--grpc-port", 0
    command = *program, "serve", *arguments, *ports
    environment = os.environ | (env or {})
    with started(command, stderr=subprocess.PIPE, text=True, cwd=cwd, env=environment) as process:
        server = Process("", "", process, [])

        def read():
            with contextlib.suppress(ValueError):  # Closed.
                for line in process.stderr:
                    server.lines.append(line)

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        wait_for(lambda: server.events("listening") or not reader.is_alive(), 180)
        assert server.events("listening"), "".join(server.lines)
        (addresses,) = server.events("listening")
        server.http, server.grpc = addresses["http"], addresses["grpc"]
        yield server


@contextlib.contextmanager
def mlserver(folder, models, **settings):
    """A real MLServer, at its leanest unless `settings` say otherwise."""
    http_port, grpc_port = free_ports(2)
    lean = {"parallel_workers": 0, "metrics_endpoint": None, "gzip_enabled": False, "debug": False}
    place = {"host": "127.0.0.1", "http_port": http_port, "grpc_port": grpc_port}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "settings.json").write_text(json.dumps(lean | settings | place))
    for model in models:
        (folder / model["name"]).mkdir()
        (folder / model["name"] / "model-settings.json").write_text(json.dumps(model))
    command = environment_python("mlserver").with_name("mlserver"), "start", folder
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "mlserver_runtimes")}
    with (
        (folder / "log").open("w") as log,
        started(command, cwd=folder, env=variables, stdout=log, stderr=log) as process,
    ):
        server = Running(f"http://127.0.0.1:{http_port}", f"grpc://127.0.0.1:{grpc_port}")
        for model in models:
            await_answer(server, f"/v2/models/{model['name']}/ready", process)
        yield server


def await_answer(server, path, process):
    def answers():
        assert process.poll() is None, "The server ended."
        with contextlib.suppress(OSError):
            return server.request(path)[0] == 200

    wait_for(answers, 180)


def environment_python(name, *version):
    """The interpreter of requirements/NAME.txt, or None if that version of Python is not here."""
    command = [ROOT / "scripts" / "environment.sh", name, *version]
    built = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if built.returncode == 3:
        return None
    built.check_returncode()
    return Path(built.stdout.strip())


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.02)
    return value


def logged(caplog, message):
    """The log's entry for the id that a server in this process put in a reply."""
    identifier = re.search(r"the id (\w+)", message)[1]

    def find():
        entries = (getattr(record, "fields", {}) for record in list(caplog.records))
        return next((entry for entry in entries if entry.get("id") == identifier), None)

    return wait_for(find)


def edge_values(dtype):
    """Every pattern of a type of 16 bits or fewer; else random bits and the extremes."""
    if dtype is tw.String:
        return tw.tensor([[b"", b"a\0b\0"], ["größe: 'NaN'".encode(), b"\xff\0\xfe"]])
    if dtype is tw.Map:
        inner = {"n": tw.tensor([[2**64 - 1, 0]], tw.UInt64)}
        return tw.tensor(
            [{"text": tw.tensor([b"\0"]), "inner": tw.tensor([inner], tw.Map)}], tw.Map
        )
    if dtype._bits <= 16:
        count = 2 if dtype is tw.Boolean else 2**dtype._bits
        patterns = np.arange(count).astype(f"u{dtype.byte_size}")
        return tw.tensor(patterns.view(dtype.numpy).reshape(2, -1), dtype)
    values = np.frombuffer(np.random.default_rng(0).bytes(60 * dtype.byte_size), dtype.numpy).copy()
    if dtype._kind == "int":
        values[:2] = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    else:
        values[:4] = np.nan, np.inf, -np.inf, -0.0
    return tw.tensor(values.reshape(3, 4, 5), dtype)


class Gate:
    """A function that holds each call until it is opened, and remembers what it was called with."""

    def __init__(self):
        self.calls, self.opened = [], threading.Event()
        fields = [tw.Field("x", tw.Int64, ["n"])], [tw.Field(y, tw.Int64, ["n"]) for y in "yz"]
        self.function = Function(self, tw.Signature(*fields))

    def __call__(self, inputs):
        x = inputs["x"].numpy()
        self.calls.append(x.tolist())
        assert self.opened.wait(60)
        if (x < 0).any():
            raise tw.InputError("x must not be negative.")
        return {"y": x + 1, "z": x * 2}


def mirror(dtypes):
    """A function with an optional input and an output for each type, both named after it.

    An output is its input, or is empty if that was left out.
    """

    def reflect(inputs):
        return {t.name: inputs.get(t.name, tw.tensor([], t)) for t in dtypes}

    inputs = [tw.Field(dtype.name, dtype, optional=True) for dtype in dtypes]
    return Function(reflect, tw.Signature(inputs, [tw.Field(t.name, t) for t in dtypes]))


def adder(amount):
    """The bytes of a model that adds `amount` to `x`."""
    graph = f"(int64[n] x) => (int64[n] y) <int64 k = {{{amount}}}> {{ y = Add(x, k) }}"
    return parse(graph).SerializeToString()


def publish(folder, content):
    """Make `folder` a version that holds `content`, in one step."""
    staging = folder.with_name(".staging")
    staging.mkdir(parents=True)
    (staging / "model.onnx").write_bytes(content)
    staging.rename(folder)
