"""RoBERTa and XLM-RoBERTa: BERT, with other positions and other heads (Liu et al., 2019)."""

import tensorwright as tw
from tensorwright._graph import Output
from tensorwright._sources.architectures.bert import Bert, decoder_bias
from tensorwright._sources.architectures.network import Tokens
from tensorwright.dtypes import Float32, Int64


class Roberta(Bert):
    prefix = "roberta"

    @property
    def padding_id(self) -> int:
        return int(self.config.get("pad_token_id", 1))

    @property
    def longest(self) -> int:
        return int(self.config.get("max_position_embeddings", 512)) - self.padding_id - 1

    def positions(self, tokens: Tokens) -> Output[Int64]:
        return positions_after_padding(tokens.ids, self.padding_id)

    def logits(self, tokens: Tokens) -> Output[Float32]:
        head = self.weights / "classifier"
        pooled = tw.tanh((head / "dense").linear(self.states(tokens)[:, 0]))
        return (head / "out_proj").linear(pooled)

    def vocabulary_logits(self, tokens: Tokens) -> Output[Float32]:
        head, words = self.weights / "lm_head", self.body / "embeddings.word_embeddings"
        x = tw.nn.gelu((head / "dense").linear(self.states(tokens)))
        x = (head / "layer_norm").layer_norm(x, self.epsilon)
        return self._decoded(x, head / "decoder", words) + decoder_bias(head)


def positions_after_padding(ids: Output[Int64], padding_id: int) -> Output[Int64]:
    """Only real tokens are counted, from just past the padding's id."""
    is_real = (ids != padding_id).cast(Int64)
    return tw.cumulative_sum(is_real, axis=1) * is_real + padding_id
