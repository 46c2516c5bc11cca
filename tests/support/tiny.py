"""Tiny backbones and a tiny learnable corpus, built without the network."""

import csv
import json
import random
import shutil
import string

import torch
import yaml
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    BertForPreTraining,
    BertTokenizer,
    DistilBertTokenizer,
    MPNetTokenizer,
    RobertaTokenizer,
    TokenizersBackend,
)

MOODS = {"bad": ["awful", "dull"], "fine": ["okay", "plain"], "good": ["lovely", "great"]}
NOUNS = "cat dog film book tree road ship song lamp door hill rain milk coat bird town".split()  # noqa: SIM905
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
FAMILIES = ("bert", "roberta", "camembert", "mpnet", "distilbert", "modernbert")
OPTIONS = {
    "roberta": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "camembert": {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "modernbert": {
        **{"num_hidden_layers": 4, "global_attn_every_n_layers": 2, "local_attention": 8, "global_rope_theta": 500.0},
        **{"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2},
    },
}
TEXTS = ["a lovely film", "", "the dull dull book and the awful road, the cat, the rain", "okay"]
PAIRS = [("the cat", "a dog in the rain"), ("milk", "milk"), ("ship song lamp door hill", ""), ("tree", "road")]


def inputs_for(task):
    return PAIRS if task.pair else TEXTS


def tokenize(tokenizer, inputs, **options):
    columns = [inputs] if isinstance(inputs[0], str) else map(list, zip(*inputs, strict=True))
    return tokenizer(*columns, padding=True, truncation=True, return_tensors="pt", **options)


def save_backbone(folder, kind="bert", positions=64, spread=0.2, layers=SIZES["num_hidden_layers"]):
    """A stock checkpoint with an MLM head. Its weights are large enough for a mistake to show in the outputs."""
    options = SIZES | {"num_hidden_layers": layers, "max_position_embeddings": positions} | OPTIONS.get(kind, {})
    if kind in ("bert", "distilbert", "mpnet"):
        words = ["the", "a", *NOUNS, *(word for words in MOODS.values() for word in words)]
        letters = [*string.ascii_lowercase, *string.digits]
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters, *words]
        pieces += [f"##{letter}" for letter in letters]
        if kind == "mpnet":
            pieces = ["<s>", "<pad>", "</s>", "<mask>", pieces[1], *pieces[5:]]
        vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
        tokenizer = {"bert": BertTokenizer, "distilbert": DistilBertTokenizer, "mpnet": MPNetTokenizer}[kind](
            vocabulary
        )
    else:
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
        tokenizer = RobertaTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[])
    if kind in ("roberta", "camembert", "mpnet"):
        options["max_position_embeddings"] += 2
    if kind == "distilbert":
        options["hidden_dim"] = options.pop("intermediate_size")
    if kind == "modernbert":  # its tokenizer has no class of its own
        named = tokenizer.special_tokens_map | {"model_input_names": ["input_ids", "attention_mask"]}
        tokenizer = TokenizersBackend(tokenizer_object=tokenizer.backend_tokenizer, **named)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=spread, **options)
    torch.manual_seed(0)
    model = BertForPreTraining(config) if kind == "bert" else AutoModelForMaskedLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=spread / 4)
        elif kind == "modernbert" and "norm" in name:
            torch.nn.init.normal_(parameter, mean=1, std=spread)
    model.save_pretrained(folder)
    tokenizer.model_max_length = positions
    tokenizer.save_pretrained(folder)
    return folder


def with_config(folder, target, file="config.json", **changes):
    """A copy of a model folder with other values in one of its JSON files."""
    shutil.copytree(folder, target)
    (target / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return target


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def corpus(rows, seed):
    """Header and rows of each task."""
    generator = random.Random(seed)

    def nouns(low, high):
        return generator.sample(NOUNS, generator.randint(low, high))

    tables = {"sentiment": [["text", "label"]], "paraphrase": [["text", "text_pair", "label"]]}
    tables["similarity"] = [["text", "text_pair", "score"]]
    for row in range(rows):
        mood = list(MOODS)[row % 3]
        tables["sentiment"].append([" ".join([generator.choice(MOODS[mood]), *nouns(3, 9)]), mood])
        first = nouns(3, 6)
        second = first[::-1] if row % 2 else nouns(2, 8)
        tables["paraphrase"].append([" ".join(first), " ".join(second), "same" if row % 2 else "different"])
        first, second = nouns(5, 5), nouns(5, 9)
        tables["similarity"].append([" ".join(first), " ".join(second), len(set(first) & set(second))])
    return tables


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def save_recipe(folder, backbone, rows=48):
    for split, tables in {"train": corpus(rows, seed=1), "dev": corpus(13, seed=2)}.items():
        for task, table in tables.items():
            write_csv(folder / f"{task}-{split}.csv", table)
    tasks = {"sentiment": {}, "paraphrase": {}, "similarity": {"range": [0, 5]}}
    recipe = {
        "backbone": str(backbone),
        "defaults": "plain",
        "epochs": 1,
        "batch_size": 8,
        "precision": "fp32",
        "evaluation": {"times": 2},
        "tasks": {name: {"train": f"{name}-train.csv", "dev": f"{name}-dev.csv", **own} for name, own in tasks.items()},
    }
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))
    return path
