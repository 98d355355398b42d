"""`Client`: a model on a server, called like a session."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from tensorwright._base.cancellation import Cancellation
from tensorwright._base.errors import (
    ClosedError,
    DecodeError,
    Error,
    InputError,
    no_such,
    with_context,
)
from tensorwright._base.forks import watch_forks
from tensorwright._runtime.scope import Scope
from tensorwright._runtime.task import Task, in_worker
from tensorwright._tensor import Inputs, Signature, Tensor, tensor
from tensorwright._tensor.tensor import from_record, to_record
from tensorwright._wire import DecodeLimits, Record
from tensorwright.dtypes import Variant
from tensorwright.serving._options import FilePath, check_seconds
from tensorwright.serving._transport.errors import NotOfferedError, NotRunError

if TYPE_CHECKING:
    from tensorwright.serving._protocols.stub import Stub

R = TypeVar("R")

_FIRST_RETRY_SECONDS = 0.1
_MAX_RETRY_SECONDS = 5.0
_MAX_AWAITED_CALLS = 64
_UNDESCRIBED = Signature([], [])


class _WaitingThreads:
    """The threads of awaited calls. They only wait, so there are far more than a session has."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.threads = ThreadPoolExecutor(_MAX_AWAITED_CALLS, "tensorwright-client")


class Client:
    """A model on a KServe, Triton, TensorFlow Serving or Hydrosphere server.

    Nothing is sent until the first call. Any number of threads may share one client.

    Args:
        url: `http://`, `https://`, `grpc://` or `grpcs://`, then the host and the port.
        model: The model's name. A Hydrosphere runtime needs none.
        protocol: The family of server. Triton and MLServer speak `"kserve"`.
        version: The version's number; by default the server chooses.
        signature: The model's signature, to use instead of asking the server for it.
        signature_name: Which of a TensorFlow model's signatures to call.
        timeout: The seconds that a call may take, retries included, unless it has its own.
        retries: How often to resend a request that is known not to have run.
        token: A bearer token.
        ca_cert: A PEM file of the authorities to trust, in place of the system's.
        limits: What a reply may decode to.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        protocol: Literal[
            "kserve", "tensorflow", "hydrosphere2", "hydrosphere3", "hydrosphere3-application"
        ] = "kserve",
        *,
        version: int | str | None = None,
        signature: Signature | None = None,
        signature_name: str | None = None,
        timeout: float | None = 60.0,
        retries: int = 3,
        token: str | None = None,
        ca_cert: FilePath | None = None,
        limits: DecodeLimits | None = None,
    ) -> None:
        from tensorwright.serving._client.connecting import connect

        if type(retries) is not int or retries < 0:
            raise InputError(f"Expected retries to be 0 or more; got {retries!r}.")
        if timeout is not None:
            check_seconds("timeout", timeout)
        self._stub: Stub[Any] = connect(
            url, protocol, model, version, signature_name, token, ca_cert, limits
        )
        self._scope = Scope()
        self._scope.own(self._stub.transport)
        self._waiting = _WaitingThreads()
        self._declared, self._known = signature, signature
        self._timeout, self._retries = timeout, retries

    @property
    def signature(self) -> Signature:
        """The model's inputs and outputs, as the server describes them."""
        if self._known and self._known is not _UNDESCRIBED:
            return self._known
        self._known = self._task(self._stub.describe, None).run()
        return self._known

    def run(
        self, inputs: Inputs, *, outputs: Iterable[str] | None = None, timeout: float | None = None
    ) -> dict[str, Tensor[Any]]:
        """Run the model once, as `Session.run` does."""
        return self.task(inputs, outputs=outputs, timeout=timeout).run()

    def task(
        self, inputs: Inputs, *, outputs: Iterable[str] | None = None, timeout: float | None = None
    ) -> Task[dict[str, Tensor[Any]]]:
        """The same call as `run`, as a lazy task. Cancelling it cancels the request."""
        if isinstance(outputs, str):
            raise InputError(f"Expected a list of output names; write outputs=[{outputs!r}].")
        names = None if outputs is None else tuple(dict.fromkeys(outputs))
        if names == ():
            raise InputError("Ask for at least one output, or for all with outputs=None.")
        return self._task(lambda cancellation: self._predict(inputs, names, cancellation), timeout)

    def close(self) -> None:
        """Disconnect once calls in flight have finished. Later calls raise `ClosedError`."""
        self._scope.close()
        self._waiting.threads.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _task(self, attempt: Callable[[Cancellation], R], timeout: float | None) -> Task[R]:
        def blocking(cancellation: Cancellation | None) -> R:
            self._check_open()
            cancellation = cancellation or Cancellation()
            if seconds is not None:
                cancellation.deadline = time.monotonic() + seconds
            with self._scope._in_use():
                return self._with_retries(attempt, cancellation)

        async def awaitable() -> R:
            self._check_open()
            return await in_worker(blocking, self._waiting.threads)

        self._check_open()
        seconds = self._timeout if timeout is None else timeout
        task = Task(blocking, awaitable)
        return task if seconds is None else task.timeout(seconds)

    def _check_open(self) -> None:
        if self._scope.closed:
            raise ClosedError("The client is closed. Make a new one.")

    def _with_retries(self, attempt: Callable[[Cancellation], R], cancellation: Cancellation) -> R:
        pause = _FIRST_RETRY_SECONDS
        for _ in range(self._retries):
            try:
                return attempt(cancellation)
            except NotRunError:
                # Jitter, so that clients that were refused together do not return together.
                cancellation.sleep(pause * random.uniform(0.5, 1.5))
                pause = min(2 * pause, _MAX_RETRY_SECONDS)
        return attempt(cancellation)

    def _predict(
        self, inputs: Inputs, outputs: tuple[str, ...] | None, cancellation: Cancellation
    ) -> dict[str, Tensor[Any]]:
        signature = self._known or self._describe(cancellation)
        try:
            records = self._records(inputs, signature)
            results = self._stub.predict(records, outputs or (), signature, cancellation)
        except (InputError, DecodeError):
            self._known = self._declared  # A new version may have a new signature.
            raise
        names = outputs or [*(name for name in signature.outputs if name in results), *results]
        if missing := [name for name in names if name not in results]:
            raise InputError(no_such("output", missing[0], results))
        return {name: from_record(results[name]) for name in names}

    def _describe(self, cancellation: Cancellation) -> Signature:
        try:
            self._known = self._stub.describe(cancellation)
        except NotOfferedError:
            if self._stub.needs_signature:
                raise
            self._known = _UNDESCRIBED
        return self._known

    def _records(self, inputs: Inputs, signature: Signature) -> dict[str, Record]:
        """Give each input its field's type. The server checks everything else."""
        fields = signature.inputs
        if isinstance(inputs, tuple):
            is_ordered = self._declared or self._stub.keeps_order or len(fields) == 1
            if not is_ordered or len(inputs) > len(fields):
                raise InputError(
                    f"The server does not say which inputs {len(inputs)} positions stand for. "
                    "Pass them by name, or give the client a signature."
                )
            inputs = dict(zip(fields, inputs, strict=False))
        if not isinstance(inputs, Mapping):
            raise InputError(
                "Expected inputs as a mapping by name or a tuple by position; "
                f"got a {type(inputs).__name__}."
            )
        records = {}
        for name, value in inputs.items():
            # Servers say "variant" for the types that their protocol cannot name.
            dtype = fields[name].dtype if name in fields else Variant
            try:
                if value is not None:
                    given = tensor(value, None if dtype is Variant else dtype, copy=False)
                    records[name] = to_record(given)
            except Error as error:
                raise with_context(f"Input {name!r}", error) from None
        return records
