"""The one home of ONNX tooling. Nothing here knows of our graph or of an engine's rules.

A model has two forms. An `onnx_ir.Model` is for asking and editing. A `Skeleton` is a protobuf
message with the large weights held beside it, for writing and for ONNX's own tools. Both share
their weights, which are never copied into a message.

- Files: `reading`, `normalizing`, `weights`, `writing`, `digest`.
- Questions: `nodes`, `types`, `signature`, `inference`, and the tables in `operators`.
- Changes: `preparation`, `inlining`, `opsets`, `editing`, `extraction`.

For example, to cut the first node out of a model and write it:

    model = prepare(read(data, path))        # a private copy, every value named and typed
    part = extract(model, [model.graph[0]])  # shares the node's weights
    save(part, Path("first.onnx"))           # streams them, one at a time
"""
