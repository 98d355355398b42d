"""Question answering: the span of a text that most likely answers a question."""

from tensorwright._ops import text as text_ops
from tensorwright._sources.tasks.assembly import Assembly, Outputs

# In tokens, as transformers' pipeline has them. These models are trained on such windows.
_WINDOW = 384
_LONGEST_ANSWER = 15


def build(assembly: Assembly) -> Outputs:
    text, windows = assembly.read_windows("question", "text", window=_WINDOW)
    logits = assembly.logits(assembly.text_network.span_logits(text.tokens), 3)
    found = text_ops.answer(windows, logits, _LONGEST_ANSWER, text.has_class_token)
    return dict(zip(("answer", "start", "end", "score"), found, strict=True))
