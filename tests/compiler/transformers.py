"""Seeded random transformers, in the many ways that exporters spell their parts."""

import math

import numpy as np

import tensorwright as tw

VOCABULARY, LONGEST = 50, 300
MASKS = ("none", "additive", "where", "causal", "causal -inf", "bias", "soft cap", "window")
ACTIVATIONS = ("erf", "erf reordered", "gelu", "tanh", "silu", "quick", "relu")


class Transformer:
    """Any of the choices may be given. The seed makes the others."""

    def __init__(self, seed, **chosen):
        self.random = np.random.default_rng(seed)
        options = {
            "layers": (1, 2),
            "key_heads": (1, 2, 3),
            "group": (1, 1, 2),
            "head": (1, 3, 8, 17, 32),
            "width": (5, 16, 33, 64, 70),
            "inner": (1, 7, 64, 130),
            "mask": MASKS,
            "activation": ACTIVATIONS,
            "norm": ("layer", "written", "rms", "reciprocal"),
            "pooling": ("none", "first", "mean", "last"),
            "gated": (False, True),
            "pre_norm": (False, True),
            "cached": (False, False, True),
        }
        for name, values in options.items():
            setattr(self, name, chosen.get(name, self.pick(*values)))
        self.heads = self.key_heads * self.group
        self.model = self._build()

    def pick(self, *values):
        return values[self.random.integers(len(values))]

    def weights(self, *shape, scale=1.0):
        return tw.constant((self.random.standard_normal(shape) * scale).astype("float32"))

    def dense(self, x, outputs):
        y = x @ self.weights(x.shape[-1], outputs, scale=x.shape[-1] ** -0.5)
        return self.pick(y, y + self.weights(outputs, scale=0.1))

    def normalized(self, x):
        scale, shift = self.weights(self.width, scale=0.2) + 1, self.weights(self.width, scale=0.1)
        if self.norm == "layer":
            return tw.nn.layer_norm(x, scale, shift)
        if self.norm != "rms":
            x = x - tw.mean(x, axis=-1, keepdims=True)
        root = tw.sqrt(tw.mean(self.pick(x * x, x**2), axis=-1, keepdims=True) + 1e-5)
        return (x * (1 / root) if self.norm == "reciprocal" else x / root) * scale + shift

    def activated(self, x):
        def erf(y):
            return tw.onnx.op("Erf", y)[0].expect(tw.Float32)

        match self.activation:
            case "erf":
                return x * (erf(x / math.sqrt(2)) + 1) * 0.5
            case "erf reordered":
                return (0.5 * x) * (1 + erf(math.sqrt(0.5) * x))
            case "tanh":
                return 0.5 * x * (1 + tw.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
            case "silu" | "quick":
                return x * tw.nn.sigmoid(x if self.activation == "silu" else 1.702 * x)
        return getattr(tw.nn, self.activation)(x)

    def masked(self, scores, mask):
        queries, keys = tw.shape(scores)[2], tw.shape(scores)[3]
        shown = (mask == 1)[:, None, None, :]
        ahead = tw.arange(keys) - (tw.arange(queries) + (keys - queries))[:, None]
        hidden = (1 - mask.cast(tw.Float32))[:, None, None, :] * np.finfo("float32").min
        match self.mask:
            case "additive":
                return scores + hidden
            case "where":
                return tw.where(shown, scores, -1e9)
            case "causal":
                return tw.where(shown & (ahead <= 0), scores, -1e9)
            case "causal -inf":
                return scores + tw.where(shown & (ahead <= 0), tw.constant(0.0), -np.inf)
            case "bias":
                bias = self.weights(9, self.heads)[tw.clip(ahead, -4, 4) + 4]
                return scores + (tw.permute_dims(bias, (2, 0, 1)) + hidden)
            case "soft cap":
                return tw.tanh(scores / 5) * 5 + hidden
            case "window":
                return tw.where(shown & (abs(ahead) <= 2), scores, -1e9)
        return scores

    def attended(self, x, mask, layer):
        rows, tokens = tw.shape(x)[0], tw.shape(x)[1]

        def heads(count, name):
            y = tw.reshape(self.dense(x, count * self.head), [rows, tokens, count, self.head])
            y = tw.permute_dims(y, (0, 2, 1, 3))
            if self.cached and name != "query":
                shape = ["rows", count, "past", self.head]
                y = tw.concat([tw.placeholder(tw.Float32, shape, f"{name} {layer}"), y], axis=2)
                self.caches[f"next {name} {layer}"] = y
            if count == self.heads:
                return y
            length = tw.shape(y)[2]
            wide = tw.broadcast_to(y[:, :, None], [rows, count, self.group, length, self.head])
            return tw.reshape(wide, [rows, self.heads, length, self.head])

        q, k, v = heads(self.heads, "query"), *(heads(self.key_heads, n) for n in ("key", "value"))
        k, root = tw.matrix_transpose(k), math.sqrt(self.head)
        scores = self.pick(q @ k / root, (q / root) @ k, (q * root**-0.5) @ (k * root**-0.5))
        weights = tw.nn.softmax(self.masked(scores, mask), axis=-1)
        if self.mask == "causal -inf":
            weights = tw.where(tw.isnan(weights), 0.0, weights)
        merged = [rows, tokens, self.heads * self.head]
        return self.dense(
            tw.reshape(tw.permute_dims(weights @ v, (0, 2, 1, 3)), merged), self.width
        )

    def fed_forward(self, x):
        y = self.activated(self.dense(x, self.inner))
        return self.dense(y * self.dense(x, self.inner) if self.gated else y, self.width)

    def _build(self):
        self.caches = {}
        with tw.Graph():
            ids = tw.placeholder(tw.Int64, ["rows", "tokens"], "ids")
            keys = "past + tokens" if self.cached else "tokens"
            mask = tw.placeholder(tw.Int64, ["rows", keys], "mask")
            x = self.weights(VOCABULARY, self.width)[ids]
            x = x + self.weights(LONGEST, self.width)[: tw.shape(ids)[1]]
            for layer in range(self.layers):
                for block in (lambda y, at=layer: self.attended(y, mask, at), self.fed_forward):
                    x = (
                        x + block(self.normalized(x))
                        if self.pre_norm
                        else self.normalized(x + block(x))
                    )
            if self.pooling == "mean" and not self.cached:
                weight = mask.cast(tw.Float32)[..., None]
                x = tw.sum(x * weight, axis=1) / tw.maximum(tw.sum(weight, axis=1), 1e-9)
            elif self.pooling != "none":
                x = tw.tanh(self.dense(x[:, 0 if self.pooling == "first" else -1], 3))
            return tw.Model.from_outputs({"y": x, **self.caches})

    def feeds(self, lengths, past=3):
        """A batch that is padded to the longest of `lengths`."""
        past, rows, tokens = past * self.cached, len(lengths), max(lengths)
        feeds = {
            "ids": self.random.integers(0, VOCABULARY, (rows, tokens)),
            "mask": (np.arange(past + tokens) < past + np.c_[lengths]).astype(np.int64),
        }
        shape = rows, self.key_heads, past, self.head
        return {
            name: feeds[name] if name in feeds else self.random.standard_normal(shape, "float32")
            for name in self.model.signature.inputs
        }
