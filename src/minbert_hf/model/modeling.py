"""The encoder and the multitask model, as transformers models."""

from typing import Any, ClassVar
from urllib.parse import quote

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .configuration import MinBertConfig
from .encoder import Dense, Embeddings, Encoded, Encoder
from .heads import CosineHead, Head, task_loss
from .packing import PackedInput, Packing, unpack
from .padded import PaddedInput
from .pretrained import MinBertPreTrainedModel
from .sequences import Sequences
from .tasks import Pooling, Task


class MinBertModel(MinBertPreTrainedModel):
    """BERT or RoBERTa with the stock interface. Padding is never computed, and its hidden states are zero."""

    _keys_to_ignore_on_load_unexpected: ClassVar = [
        *MinBertPreTrainedModel._keys_to_ignore_on_load_unexpected,
        r"^heads\.",
    ]

    def __init__(self, config: MinBertConfig) -> None:
        super().__init__(config)
        self.embeddings = Embeddings(config)
        self.encoder = Encoder(config)
        self.pooler = Dense(config.hidden_size, config.hidden_size, "tanh")
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def set_input_embeddings(self, value: nn.Embedding) -> None:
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
        padded = PaddedInput.of(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds)
        keep_states, keep_weights = self.extras_wanted(output_hidden_states, output_attentions)
        batch = padded.pack(self.config, keep_layout=keep_weights)
        encoded = self.encode(batch, keep_states=keep_states, keep_weights=keep_weights)
        return BaseModelOutputWithPooling(
            last_hidden_state=unpack(encoded.last, padded.mask),
            pooler_output=self.pool(encoded.last, batch.packing, "pooler"),
            **padded_extras(encoded, padded.mask),
        )

    def extras_wanted(self, hidden_states: bool | None, attentions: bool | None) -> tuple[bool, bool]:
        return (
            self.config.output_hidden_states if hidden_states is None else hidden_states,
            self.config.output_attentions if attentions is None else attentions,
        )

    def encode(self, batch: PackedInput, keep_states: bool = False, keep_weights: bool = False) -> Encoded:
        return self.encoder(self.embeddings(batch), batch.packing, keep_states, keep_weights)

    def pool(self, hidden: Tensor, packing: Packing, pooling: Pooling) -> Tensor:
        """(outputs, hidden) -> (sequences, hidden)."""
        if pooling == "mean":
            return packing.outputs.mean(hidden)
        first = packing.outputs.firsts(hidden)
        return self.pooler(first) if pooling == "pooler" else first

    def vectors(self, sequences: Sequences, pooling: Pooling) -> Tensor:
        """(sequences, hidden), with no padded tensor on the way."""
        batch = PackedInput.of(sequences, self.config, self.device, first_only=pooling != "mean")
        return self.pool(self.encode(batch).last, batch.packing, pooling)


class MinBertForMultitask(MinBertPreTrainedModel):
    """One encoder, and a head for each task in the config.

    A call that names no `task` goes to the one chosen at load time. Pairs are tokenised as `tokenizer(first, second)`
    for joint and siamese tasks alike. Hidden states and attentions of a siamese task have two rows for each pair.
    """

    def __init__(self, config: MinBertConfig, task: str | None = None) -> None:
        config.select_task(config.task if task is None else task)
        super().__init__(config)
        self.bert = MinBertModel(config)
        self.heads = nn.ModuleDict(
            {
                head_key(name): CosineHead(spec) if spec.head == "cosine" else Head(config, spec)
                for name, spec in config.all_tasks().items()
            }
        )
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, CosineHead):
            nn.init.zeros_(module.correction)

    def set_dropout(self, rate: float) -> None:
        """Use this rate in the encoder, and in the heads that have none of their own. The config keeps its rates."""
        following = [self.head(task) for task in self.config.all_tasks().values() if task.dropout is None]
        for part in (self.bert, *following):
            for module in part.modules():
                if isinstance(module, nn.Dropout):
                    module.p = rate

    def head(self, task: Task) -> Head | CosineHead:
        return self.heads[head_key(task.name)]  # type: ignore[return-value]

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
        spec = self.config.get_task(task)
        padded = PaddedInput.of(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds)
        padded = padded.for_task(spec, self.config)
        keep_states, keep_weights = self.bert.extras_wanted(output_hidden_states, output_attentions)
        batch = padded.pack(self.config, keep_weights, first_only=spec.pooling != "mean" and not keep_states)
        encoded = self.bert.encode(batch, keep_states, keep_weights)
        logits = self.head(spec)(self.bert.pool(encoded.last, batch.packing, spec.pooling))
        return SequenceClassifierOutput(
            loss=None if labels is None else task_loss(spec, logits, labels),
            logits=logits,
            **padded_extras(encoded, padded.mask),
        )

    def vectors(self, texts: Sequences, pooling: Pooling) -> Tensor:
        return self.bert.vectors(texts, pooling)

    def logits(self, task: Task, rows: Sequences) -> Tensor:
        """(rows, outputs), with no padded tensor on the way."""
        return self.head(task)(self.vectors(texts_of(task, rows, self.config), task.pooling))


def texts_of(task: Task, rows: Sequences, config: MinBertConfig) -> Sequences:
    """What the encoder reads for these rows: a siamese task's pairs come apart."""
    return rows.split_pairs(config.separator) if task.siamese else rows


def head_key(task_name: str) -> str:
    """A task may have any name; a module's may hold no dot, nor be that of an attribute such as `type`."""
    return "task_" + quote(task_name, safe="").replace(".", "%2E")


def padded_extras(encoded: Encoded, mask: Tensor) -> dict[str, Any]:
    return {
        "hidden_states": tuple(unpack(state, mask) for state in encoded.states) or None,
        "attentions": encoded.weights or None,
    }
