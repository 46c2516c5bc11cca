"""The encoder and the multitask model, as transformers models.

Their `forward` takes the usual padded tensors. Training and `Predictor` do not call it: they use `encode`, `vectors`
and `head`, which work on packed sequences.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .configuration import MinBertConfig
from .devices import send
from .embedding import Projection
from .encoder import Embeddings, Encoded, Encoder, Pooler
from .errors import MinBertError
from .heads import CosineHead, Head, build_head
from .inputs import PackedInput
from .modernbert import ModernEmbeddings, ModernEncoder, PredictionHead
from .mpnet import MPNetEncoder
from .packing import Packing
from .padded import PaddedInput
from .pooling import Pooling, reads_first_token_only
from .pretrained import MinBertPreTrainedModel
from .sequences import Sequences
from .tasks import Task


class Architecture(NamedTuple):
    """What builds each part of an encoder from its config."""

    embeddings: type[Embeddings | ModernEmbeddings]
    encoder: type[Encoder]
    pooler: type[Pooler | PredictionHead]


ARCHITECTURES = {
    "bert": Architecture(Embeddings, Encoder, Pooler),
    "mpnet": Architecture(Embeddings, MPNetEncoder, Pooler),
    "modernbert": Architecture(ModernEmbeddings, ModernEncoder, PredictionHead),
}


class MinBertModel(MinBertPreTrainedModel):
    """The encoder, with the interface of `BertModel`. `forward` returns zeros at padded positions."""

    _keys_to_ignore_on_load_unexpected: ClassVar = [
        *MinBertPreTrainedModel._keys_to_ignore_on_load_unexpected,
        r"^heads\.",
        r"^projection\.",
    ]

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__(config)
        parts = ARCHITECTURES[config.family.architecture]
        self.embeddings = parts.embeddings(config)
        self.encoder = parts.encoder(config)
        self.pooler = parts.pooler(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        """The word vectors."""
        return self.embeddings.word_embeddings

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        """Replace the word vectors, as `resize_token_embeddings` does."""
        self.embeddings.word_embeddings = value

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> BaseModelOutputWithPooling:
        """The arguments and the result are those of `BertModel`."""
        padded = PaddedInput.of(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds)
        keep_states, keep_attentions = _extras_wanted(self.config, output_hidden_states, output_attentions)
        encoded = self.encode(padded.pack_as_stock(self.config, keep_attentions), keep_states)
        return BaseModelOutputWithPooling(
            last_hidden_state=padded.unpack(encoded.hidden),
            pooler_output=self.pool(encoded, "pooler"),
            **_padded_extras(encoded, padded),
        )

    def pack(self, texts: Sequences, first_only: bool | np.ndarray = False) -> PackedInput:
        """The batch for `encode`, still on the host. `first_only` is as for `Packing.by_length`."""
        return PackedInput.of(texts, self.config, Packing.by_length(texts.lengths, self.device, first_only))

    def encode(self, batch: PackedInput, keep_states: bool = False) -> Encoded:
        """One pass through the encoder. With `keep_states`, the result has every layer's output."""
        return self.encoder(self.embeddings(batch), batch, keep_states)

    def pool(self, encoded: Encoded, pooling: Pooling) -> Tensor:
        """What a head with this `pooling` reads: (sequences, hidden), or (tokens, hidden)."""
        return self.apply_pooler(encoded.segments.pool(encoded.hidden, pooling), pooling)

    def apply_pooler(self, vectors: Tensor, pooling: Pooling) -> Tensor:
        """Pass `[CLS]` `vectors` through BERT's shared dense layer, if `pooling` asks for that."""
        return self.pooler(vectors) if pooling == "pooler" else vectors

    def vectors(self, texts: Sequences, poolings: Sequence[Pooling]) -> list[Tensor]:
        """For each of the `poolings`, what `pool` gives. All come from one pass over the `texts`."""
        first_only = all(map(reads_first_token_only, poolings))
        encoded = self.encode(send(self.pack(texts, first_only), self.device))
        return [self.pool(encoded, pooling) for pooling in poolings]

    def parts_by_depth(self) -> list[nn.Module]:
        """The embeddings, then each layer from the bottom. Layer-wise learning rates and freezing follow this order."""
        return [nn.ModuleList([self.embeddings, *self.encoder.shared_by_layers()]), *self.encoder.layer]

    def parameters_without_effect(self) -> list[nn.Parameter]:
        """Those that cannot change any output."""
        return self.encoder.parameters_without_effect()

    def linear_layers(self) -> list[nn.Linear]:
        """Those of the encoder's layers, which do nearly all of the model's arithmetic."""
        return [module for module in self.encoder.modules() if isinstance(module, nn.Linear)]


class MinBertForMultitask(MinBertPreTrainedModel):
    """One encoder, and a head for each task in the config.

    Args:
        config: Lists the tasks.
        task: The one that answers a call which names none; by default the config's.
    """

    def __init__(self, config: MinBertConfig, task: str | None = None) -> None:
        config.select_task(config.task if task is None else task)
        super().__init__(config)
        self.bert = MinBertModel(config)
        heads = {_head_key(name): build_head(config, spec) for name, spec in config.all_tasks().items()}
        self.heads = nn.ModuleDict(heads)
        self.projection = Projection(config.get_embedding(), config.hidden_size)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, CosineHead):
            nn.init.zeros_(module.correction)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        task: str | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> SequenceClassifierOutput:
        """As `BertForSequenceClassification`, from the head of `task`.

        Pairs are tokenised as `tokenizer(first, second)` for joint and siamese tasks alike. The hidden states and
        attentions of a siamese task have two rows for each pair. A span task has the logits and the labels of
        `BertForTokenClassification`.
        """
        spec = self.config.get_task(task)
        padded = PaddedInput.of(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds)
        padded = padded.for_task(spec, self.config)
        keep_states, keep_attentions = _extras_wanted(self.config, output_hidden_states, output_attentions)
        first_only = reads_first_token_only(spec.pooling) and not keep_states
        encoded = self.bert.encode(padded.pack_as_trained(self.config, keep_attentions, first_only), keep_states)
        logits = self.head(spec)(self.bert.pool(encoded, spec.pooling))
        if spec.reads_tokens:
            logits = padded.unpack(logits)
        loss = None if labels is None else spec.output.loss(logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits, **_padded_extras(encoded, padded))

    def head(self, task: Task) -> Head | CosineHead:
        """The module that turns pooled vectors into the logits of `task`."""
        return self.heads[_head_key(task.name)]  # type: ignore[return-value]

    def add_classes(self, task: Task) -> None:
        """Widen the head of this name for a `task` that has more classes. A new one starts as the mean of the old."""
        head = self.head(task)
        assert isinstance(head, Head)
        old = {name: row for row, name in enumerate(head.task.output.names(task.name))}
        rows = [old.get(name, len(old)) for name in task.output.names(task.name)]
        for name, values in list(head.output.named_parameters()):
            with_mean = torch.cat([values.data, values.data.mean(0, keepdim=True)])
            setattr(head.output, name, nn.Parameter(with_mean[rows]))
        head.output.out_features = len(rows)
        head.task = task
        self.config.replace_task(task)
        self.config.select_task(self.config.task)

    def set_dropout(self, rate: float) -> None:
        """Use this `rate` in the encoder, and in the heads that have none of their own. The config keeps its rates."""
        heads = [self.head(task) for task in self.config.all_tasks().values() if task.dropout is None]
        for part in (self.bert, *heads):
            for module in part.modules():
                if isinstance(module, nn.Dropout):
                    module.p = rate


class MinBertForTokenClassification(MinBertForMultitask):
    """The same model, whose default `task` is a span task: the first one, unless another is named."""

    def __init__(self, config: MinBertConfig, task: str | None = None) -> None:
        span_tasks = [name for name, spec in config.all_tasks().items() if spec.reads_tokens]
        if not span_tasks:
            raise MinBertError("This model has no span task. Train one with `kind: spans`.")
        name = task or config.task or span_tasks[0]
        if name not in span_tasks:
            raise MinBertError(f"{name!r} is not a span task. Load the model with task={span_tasks[0]!r}.")
        super().__init__(config, name)


def encoder_inputs(task: Task, rows: Sequences, config: MinBertConfig) -> Sequences:
    """What the encoder reads for the `rows` of a `task`: the pairs of a siamese one come apart."""
    return rows.split_pairs(config.separator) if task.siamese else rows


def _head_key(task_name: str) -> str:
    """A task may have any name; a module's may hold no dot, nor be that of an attribute such as `type`."""
    return "task_" + quote(task_name, safe="").replace(".", "%2E")


def _extras_wanted(config: MinBertConfig, hidden_states: bool | None, attentions: bool | None) -> tuple[bool, bool]:
    if hidden_states is None:
        hidden_states = config.output_hidden_states
    if attentions is None:
        attentions = config.output_attentions
    return hidden_states, attentions


def _padded_extras(encoded: Encoded, padded: PaddedInput) -> dict[str, Any]:
    states = tuple(padded.unpack(state) for state in encoded.states)
    return {"hidden_states": states or None, "attentions": encoded.attentions or None}
