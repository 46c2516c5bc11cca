"""The stock architectures that our encoder equals, and all that differs between them.

Our config and our tensors carry BERT's names. A family's record translates its own to those.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .errors import MinBertError


@dataclass(frozen=True)
class Classifier:
    """A family's stock sequence classifier: a dense layer on one vector, an activation, and an output layer.

    Attributes:
        dense: The name of the dense layer.
        output: That of the last layer.
        activation: What follows the dense layer.
        norm: The name of the layer norm after the activation, if there is one.
        dropout: The config's field for the rate before the last layer.
        may_pool_mean: Whether it can read the mean of the tokens in place of `[CLS]`.
        dense_before_tags: Whether the token classifier has the dense layer too.
    """

    dense: str
    output: str = "classifier"
    activation: Literal["tanh", "relu", "gelu"] = "tanh"
    norm: str | None = None
    dropout: str = "classifier_dropout"
    may_pool_mean: bool = False
    dense_before_tags: bool = False


@dataclass(frozen=True)
class Family:
    """A backbone family.

    Attributes:
        prefix: What the names of the encoder's tensors start with in a stock checkpoint.
        mlm_head: The modules of the stock masked-language-model head, in order.
        classifier: The stock head that our `dense` head equals.
        architecture: Which of our files has its layers.
        positions_follow_padding_id: Whether positions are numbered from just after the padding id, and not from 0.
        tensor_names: Parts of its tensors' names, with ours.
        config_names: Fields of its config, with ours.
        constants: Our fields for which its config has none, with their values.
        own_fields: Fields of its config for which BERT has none. We keep them in `family_settings`.
    """

    prefix: str
    mlm_head: tuple[str, ...]
    classifier: Classifier
    architecture: Literal["bert", "mpnet", "modernbert"] = "bert"
    positions_follow_padding_id: bool = False
    tensor_names: Mapping[str, str] = field(default_factory=dict)
    config_names: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    own_fields: tuple[str, ...] = ()

    def renamings(self) -> dict[str, str]:
        """`tensor_names` as regular expressions, which match only whole parts of a name."""
        return {rf"(?<![^.]){re.escape(stock)}\.": f"{ours}." for stock, ours in self.tensor_names.items()}

    def our_name(self, name: str) -> str:
        """That of the tensor which has this `name` in the stock encoder."""
        for pattern, ours in self.renamings().items():
            name = re.sub(pattern, ours, name)
        return name


BERT = Family(prefix="bert", mlm_head=("cls",), classifier=Classifier("bert.pooler.dense"))
ROBERTA = Family(
    prefix="roberta",
    mlm_head=("lm_head",),
    classifier=Classifier("classifier.dense", "classifier.out_proj"),
    positions_follow_padding_id=True,
)
MPNET = replace(
    ROBERTA,
    prefix="mpnet",
    architecture="mpnet",
    tensor_names={
        "attention.attn.q": "attention.self.query",
        "attention.attn.k": "attention.self.key",
        "attention.attn.v": "attention.self.value",
        "attention.attn.o": "attention.output.dense",
        "attention.LayerNorm": "attention.output.LayerNorm",
    },
    constants={"type_vocab_size": 0},
    own_fields=("relative_attention_num_buckets",),
)
DISTILBERT = Family(
    prefix="distilbert",
    mlm_head=("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"),
    classifier=Classifier("pre_classifier", activation="relu", dropout="seq_classif_dropout"),
    tensor_names={
        "transformer.layer": "encoder.layer",
        "attention.q_lin": "attention.self.query",
        "attention.k_lin": "attention.self.key",
        "attention.v_lin": "attention.self.value",
        "attention.out_lin": "attention.output.dense",
        "sa_layer_norm": "attention.output.LayerNorm",
        "ffn.lin1": "intermediate.dense",
        "ffn.lin2": "output.dense",
        "output_layer_norm": "output.LayerNorm",
    },
    config_names={
        "dim": "hidden_size",
        "hidden_dim": "intermediate_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    constants={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
)
MODERNBERT = Family(
    prefix="model",
    mlm_head=("head", "decoder"),
    classifier=Classifier(
        "head.dense", activation="gelu", norm="head.norm", may_pool_mean=True, dense_before_tags=True
    ),
    architecture="modernbert",
    tensor_names={
        "embeddings.tok_embeddings": "embeddings.word_embeddings",
        "layers": "encoder.layer",
        "final_norm": "encoder.output_norm",
    },
    config_names={
        "hidden_activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
        "embedding_dropout": "hidden_dropout_prob",
        "mlp_dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    constants={"type_vocab_size": 0},
    own_fields=(
        *("layer_types", "local_attention", "rope_parameters", "classifier_activation"),
        *("attention_bias", "mlp_bias", "norm_bias", "decoder_bias", "classifier_bias"),
        *("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"),
    ),
)

# By the `model_type` of the stock config.
FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "camembert": ROBERTA,
    "mpnet": MPNET,
    "distilbert": DISTILBERT,
    "modernbert": MODERNBERT,
}


def family_of(model_type: str) -> Family:
    """The family of a stock `model_type`. Any that is not listed is refused."""
    if model_type not in FAMILIES:
        raise MinBertError(f"This is a {model_type!r} checkpoint. minBERT loads only: {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]
