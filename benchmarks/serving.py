"""Inference in float32, from texts to answers: `Predictor` against the stock pipeline and sentence-transformers."""

from collections.abc import Callable
from functools import partial

from harness import Contender, Setting, Work
from transformers import pipeline

from minbert_hf import Predictor

Serve = Callable[[list], object]

ROWS_ONE_AT_A_TIME = 32


def our_head(setting: Setting) -> Serve:
    return partial(Predictor.from_pretrained(setting.model, setting.device).predict, "pair")


def stock_pipeline(setting: Setting) -> Serve:
    pipe = pipeline("text-classification", model=str(setting.stock / "pair"), device=setting.device)
    return lambda pairs: pipe([{"text": a, "text_pair": b} for a, b in pairs], batch_size=32, truncation=True)


def cross_encoder(setting: Setting) -> Serve:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(setting.stock / "pair"), device=setting.device).predict


def our_embeddings(setting: Setting) -> Serve:
    return Predictor.from_pretrained(setting.model, setting.device).embed


def sentence_transformer(setting: Setting) -> Serve:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(setting.stock / "embeddings"), device=setting.device).encode


def serve(setting: Setting, load: Callable[[Setting], Serve], pairs: bool = True, singly: bool = False) -> Work:
    rows = setting.pairs[: ROWS_ONE_AT_A_TIME if singly else setting.rows]
    inputs = rows if pairs else list(dict.fromkeys(text for row in rows for text in row))
    answer, tokens = load(setting), setting.tokens(inputs)

    def work() -> int:
        for call in [[row] for row in inputs] if singly else [inputs]:
            answer(call)
        return tokens

    return work


PAIRS: dict[str, Contender] = {
    "Predictor.predict": partial(serve, load=our_head),
    "stock pipeline, batches of 32": partial(serve, load=stock_pipeline),
    "CrossEncoder.predict": partial(serve, load=cross_encoder),
}
EMBEDDINGS: dict[str, Contender] = {
    "Predictor.embed": partial(serve, load=our_embeddings, pairs=False),
    "SentenceTransformer.encode": partial(serve, load=sentence_transformer, pairs=False),
}
ONE_ROW: dict[str, Contender] = {
    "Predictor.predict": partial(serve, load=our_head, singly=True),
    "stock pipeline": partial(serve, load=stock_pipeline, singly=True),
}
