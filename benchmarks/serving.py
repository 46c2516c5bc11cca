"""From texts to answers: `Predictor` in each of its forms, against the stock libraries and the int8 runtimes."""

from collections.abc import Callable
from functools import partial

import int8_peers
from harness import Implementation, Setting, Work
from transformers import pipeline

from minbert_hf import Predictor

Serve = Callable[[list], object]
Load = Callable[[Setting, bool], Serve]  # the second argument says whether it gets pairs to classify, or texts to embed

ROWS_ONE_AT_A_TIME = 24
LARGE_BATCH = 512  # for a GPU


def ours(setting: Setting, pairs: bool, form: str, dtype: str | None = None) -> Serve:
    predictor = Predictor.from_pretrained(setting.folder / form, setting.device, dtype=dtype)
    return partial(predictor.predict, "pair") if pairs else predictor.embed


def stock_pipeline(setting: Setting, pairs: bool) -> Serve:
    pipe = pipeline("text-classification", model=str(setting.stock), device=setting.device, dtype=peer_dtype(setting))
    return lambda rows: pipe([{"text": a, "text_pair": b} for a, b in rows], batch_size=32, truncation=True)


def sentence_transformers(setting: Setting, pairs: bool, batch_size: int = 32) -> Serve:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    options = {"device": setting.device, "model_kwargs": {"dtype": peer_dtype(setting)}}
    if pairs:
        return partial(CrossEncoder(str(setting.stock), **options).predict, batch_size=batch_size)
    return partial(
        SentenceTransformer(str(setting.folder / "stock/embeddings"), **options).encode, batch_size=batch_size
    )


def peer_dtype(setting: Setting) -> str:
    return "float16" if setting.device == "cuda" else "float32"


def serve(setting: Setting, load: Load, comparison: str) -> Work:
    rows = setting.pairs[: ROWS_ONE_AT_A_TIME if comparison == "one-row" else setting.rows]
    inputs = list(dict.fromkeys(text for row in rows for text in row)) if comparison == "embeddings" else rows
    answer, tokens = load(setting, comparison != "embeddings"), setting.tokens(inputs)

    def work() -> int:
        for call in [[row] for row in inputs] if comparison == "one-row" else [inputs]:
            answer(call)
        return tokens

    return work


def implementations(comparison: str, device: str) -> dict[str, Implementation]:
    return {
        name: partial(serve, load=load, comparison=comparison) for name, load in loads_of(comparison, device).items()
    }


def loads_of(comparison: str, device: str) -> dict[str, Load]:
    """`comparison` is `pairs`, `embeddings`, `one-row`, or `small`: the small backbone against the large one."""
    if comparison == "small":
        return {"minbert int8, small": partial(ours, form="small-int8"), **int8_peers.installed()}
    loads: dict[str, Load] = {"minbert": partial(ours, form="model")}
    if device == "cpu":
        loads |= {"ONNX export, float32": partial(ours, form="onnx"), "minbert int8": partial(ours, form="int8")}
    else:
        loads["minbert, float16"] = partial(ours, form="model", dtype="float16")
    if comparison != "embeddings":
        loads["stock pipeline"] = stock_pipeline
    if comparison != "one-row":
        loads["sentence-transformers"] = sentence_transformers
    if comparison != "one-row" and device == "cuda":
        loads[f"sentence-transformers, batches of {LARGE_BATCH}"] = partial(
            sentence_transformers, batch_size=LARGE_BATCH
        )
    if device == "cpu" and comparison != "embeddings":
        loads |= int8_peers.installed()
    return loads
