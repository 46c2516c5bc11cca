"""The stock architectures that our encoder equals, and all that differs between them."""

from dataclasses import dataclass

from .errors import MinBertError


@dataclass(frozen=True)
class Family:
    """A backbone family.

    Attributes:
        prefix: What the names of the encoder's tensors start with in a stock checkpoint.
        positions_follow_padding_id: Whether positions are numbered from just after the padding id, and not from 0.
        mlm_head: The name of the stock masked-language-model head.
        classifier_dense: The name of the tanh layer in the stock sequence classifier.
        classifier_output: The name of that classifier's last layer.
    """

    prefix: str
    positions_follow_padding_id: bool
    mlm_head: str
    classifier_dense: str
    classifier_output: str


BERT = Family(
    prefix="bert",
    positions_follow_padding_id=False,
    mlm_head="cls",
    classifier_dense="bert.pooler.dense",
    classifier_output="classifier",
)
ROBERTA = Family(
    prefix="roberta",
    positions_follow_padding_id=True,
    mlm_head="lm_head",
    classifier_dense="classifier.dense",
    classifier_output="classifier.out_proj",
)

# By the `model_type` of the stock config.
FAMILIES = {"bert": BERT, "roberta": ROBERTA, "xlm-roberta": ROBERTA}


def family_of(model_type: str) -> Family:
    """The family of a stock `model_type`. Any that is not listed is refused."""
    if model_type not in FAMILIES:
        raise MinBertError(f"This is a {model_type!r} checkpoint. minBERT loads only: {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]
