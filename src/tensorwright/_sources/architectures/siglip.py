"""SigLIP: CLIP's towers with no class token and no causal mask (Zhai et al., 2023)."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures import layers
from tensorwright._sources.architectures.clip import ClipImage, ClipText
from tensorwright._sources.architectures.network import Tokens
from tensorwright.dtypes import Float32


class SiglipImage(ClipImage):
    usual_patch, usual_epsilon, usual_activation = 16, 1e-6, "gelu_pytorch_tanh"

    def hidden_states(self, pixels: Output[Float32]) -> Output[Float32]:
        positions = self.body.tensor("embeddings.position_embedding.weight", None, None)
        return self.norm(
            self.body / "post_layernorm", self.transform(self.embed(pixels) + positions)
        )

    def embedding(self, pixels: Output[Float32]) -> Output[Float32] | None:
        """A learned probe attends to the patches."""
        if not self.config.get("vision_use_head", True):
            return None
        head, states = self.body / "head", self.states(pixels)
        width = layers.width_of(states)
        probe = tw.broadcast_to(head.tensor("probe", 1, 1, width), [tw.shape(states)[0], 1, width])
        # PyTorch's own attention stores its three projections as one.
        matrices = head.tensor("attention.in_proj_weight", 3 * width, width)
        biases = head.tensor("attention.in_proj_bias", 3 * width)
        thirds = (slice(at * width, (at + 1) * width) for at in range(3))
        query, key, value = (
            layers.split_heads(x @ matrices[third].mT + biases[third], self.heads)
            for x, third in zip((probe, states, states), thirds, strict=True)
        )
        x = (head / "attention.out_proj").linear(layers.attention(query, key, value))[:, 0]
        return x + self.feed_forward(head / "mlp", self.norm(head / "layernorm", x))

    def logits(self, pixels: Output[Float32]) -> Output[Float32]:
        return (self.weights / "classifier").linear(tw.mean(self.states(pixels), axis=1))


class SiglipText(ClipText):
    usual_heads, usual_length = 12, 64
    usual_epsilon, usual_activation = SiglipImage.usual_epsilon, SiglipImage.usual_activation

    @property
    def padded_length(self) -> int:
        return self.longest

    def attention_bias(self, tokens: Tokens) -> Output[Float32] | None:
        return layers.attention_mask(tokens.mask)

    def embedding(self, tokens: Tokens) -> Output[Float32]:
        """From the last position, which is usually padding."""
        return (self.body / "head").linear(self.states(tokens)[:, -1])
