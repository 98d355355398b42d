"""One folder for each protocol, with its server side and its client side.

| File | Holds |
|---|---|
| `messages.proto`, `codec.py` | its messages, and tensors to and from them; both sides use these |
| `http_routes.py`, `grpc_methods.py` | the server's handlers, listed as `ROUTES` and `METHODS` |
| `service.py` | what those two share |
| `stubs.py` | the client's side: a `Stub` for each transport |

A protocol has only the files that it needs. This would be a whole `http_routes.py`::

    def predict(context: RequestContext, request: HttpRequest) -> Prediction[HttpReply]:
        '''Run a model on a JSON object of inputs.'''
        model = context.admit(request.model)
        inputs = read_columns(read_document(request.body), model.inputs, context.limits)
        return Prediction(model, inputs, (), lambda outputs: json_reply(...))

    ROUTES = [Route("POST", "/plain/{model}", predict, "plain")]

Listing its routes in `registry.py` serves them, with limits, tokens, metrics and an OpenAPI entry.
A client must work without the `serve` extra, so codecs and stubs import nothing from `_core`, and
these packages' `__init__` files import nothing at all.
"""
