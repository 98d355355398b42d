"""Changing what a finished model does with text that is too long."""

from functools import partial

from tensorwright._base.errors import InputError
from tensorwright._model import Model
from tensorwright._onnx.marks import HOST_DOMAIN, HOST_VERSION, LongText
from tensorwright._sources.choices import check_choice


def with_long_text(model: Model, choice: LongText) -> Model:
    """The model, with this choice in each of its tokenizers. One that has none is unchanged."""
    check_choice("long_text choice", choice, LongText)
    return model._part(f"long text {choice}", partial(_changed, model, choice)) or model


def _changed(model: Model, choice: LongText) -> Model | None:
    import onnx_ir as ir

    from tensorwright._onnx import host_ops
    from tensorwright._onnx.inlining import inlined_copy
    from tensorwright._onnx.nodes import operator, walk

    if not any(map(host_ops.is_tokenizer, walk(model._ir.graph))):
        return None
    copy = inlined_copy(model._ir)
    for node in filter(host_ops.is_tokenizer, walk(copy.graph)):
        if choice == "windows" and operator(node) != host_ops.TOKENIZE_WINDOWS:
            raise InputError(
                "This model was saved without the steps that combine windows. Make it again from "
                'its repository, with long_text="windows" (--long-text windows).'
            )
        node.attributes["long_text"] = ir.AttrString("long_text", choice)
    copy.opset_imports[HOST_DOMAIN] = max(copy.opset_imports[HOST_DOMAIN], HOST_VERSION)
    return model._edited(copy)
