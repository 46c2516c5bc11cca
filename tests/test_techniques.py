"""Each technique of the two papers against its formula, computed here without the package's help."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from support import tiny
from transformers import AutoModel, AutoModelForMaskedLM

from minbert_hf import MinBertError, MinBertModel, Predictor, Recipe
from minbert_hf.model.sequences import Sequences
from minbert_hf.training.contrastive import ranking_loss
from minbert_hf.training.optimizer import rate_factor
from minbert_hf.training.pcgrad import without_conflicts
from minbert_hf.training.preparation import prepare
from minbert_hf.training.processes import Processes, Share
from minbert_hf.training.state import State
from minbert_hf.training.step import Stepper

ROWS = np.arange(6)
SIAMESE = "{train: TASK-train.csv, encoding: siamese, pooling: pooler, head: linear, features: [first, second]}"


@pytest.fixture
def setup(recipe_file, tmp_path, monkeypatch):
    """A stepper on the tiny recipe, without dropout."""
    monkeypatch.chdir(tmp_path)

    def build(*overrides):
        recipe, processes = Recipe.load(recipe_file, ["dropout=0", *overrides]), Processes([], tmp_path)
        prepared = prepare(recipe, processes.device)
        stepper = Stepper(prepared, recipe, processes)
        stepper.tokenizer = prepared.tokenizer
        stepper.network.train()
        return stepper

    return build


@pytest.fixture
def stock(backbones):
    return AutoModel.from_pretrained(backbones["bert"])


def stream(stepper, name):
    return next(stream for stream in stepper.streams if stream.supply.name == name).objective


def loss_of(stepper, name, rows=ROWS, seed=0):
    share = Share(rows, np.arange(len(rows)), stepper.processes)
    request = stream(stepper, name).request(stepper.model, share, np.random.default_rng(seed))
    return request.loss(stepper._encode([request])[0])


def training_rows(task):
    return list(zip(*tiny.corpus(48, seed=1)[task][1:7], strict=True))


def pooled(stock, stepper, texts):
    return stock(**tiny.tokenize(stepper.tokenizer, list(texts))).pooler_output


def mean_vectors(stock, sequences):
    return [stock(torch.tensor(ids)[None].long()).last_hidden_state[0].mean(0) for ids in sequences]


def cos(first, second):
    return (first * second).sum(-1) / first.norm(dim=-1) / second.norm(dim=-1)


def approx(tensor):
    return pytest.approx(torch.as_tensor(tensor).item(), rel=1e-4, abs=1e-5)


def gradient_of_step(stepper, state=None):
    found = {}
    stepper._update = lambda *_: found.update(
        {n: p.grad for n, p in stepper.model.named_parameters() if p.grad is not None}
    )
    stepper(state or State())
    stepper.model.zero_grad()
    return found


def task_gradients(stepper, weights):
    """For each batch of the first step, the gradient of its weighted mean loss."""
    names, parameters = zip(*((n, p) for n, p in stepper.model.named_parameters() if p.requires_grad), strict=True)
    gradients = []
    for batch in stepper.plan.step(0)[0]:
        loss = loss_of(stepper, stepper.streams[batch.stream].supply.name, batch.rows)
        parts = torch.autograd.grad(weights(batch, loss.item()) * loss, parameters, materialize_grads=True)
        gradients.append(dict(zip(names, parts, strict=True)))
    return gradients


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ([], lambda head, u, v: head.output(torch.cat([u, v], 1))),
        (["head=mlp"], lambda head, u, v: head.output(head.dense(torch.cat([u, v], 1)).clamp(min=0))),
        (
            ["features=[first, second, cosine]"],
            lambda head, u, v: head.output(torch.cat([u, v, cos(u, v)[:, None]], 1)),
        ),
    ],
    ids=["baseline", "linear-relu-linear", "cosine feature"],
)
def test_siamese_heads(setup, stock, options, formula):
    stepper = setup(
        f"tasks.paraphrase={SIAMESE.replace('TASK', 'paraphrase')}", *(f"tasks.paraphrase.{o}" for o in options)
    )
    first, second, labels = training_rows("paraphrase")
    logits = formula(
        stepper.model.heads["task_paraphrase"], *(pooled(stock, stepper, texts) for texts in (first, second))
    )
    expected = np.mean(
        [-row.softmax(0)[int(label == "same")].log().item() for row, label in zip(logits, labels, strict=True)]
    )
    assert loss_of(stepper, "paraphrase.train").item() == approx(expected)


def test_cosine_similarity_with_mse(setup, stock):
    stepper = setup(f"tasks.similarity={SIAMESE.replace('TASK', 'similarity')}", "tasks.similarity.head=cosine")
    first, second, scores = training_rows("similarity")
    predicted = 5 * cos(pooled(stock, stepper, first), pooled(stock, stepper, second))
    assert loss_of(stepper, "similarity.train").item() == approx(((predicted - torch.tensor(scores)) ** 2).mean())


def test_dropout_per_task(setup):
    heads = setup("dropout=0.2", "tasks.sentiment.dropout=0.5").model.heads
    rates = [(head.dropout(torch.ones(200_000)) == 0).float().mean().item() for head in heads.values()]
    assert rates == pytest.approx([0.5, 0.2, 0.2], abs=0.01)


def test_layer_wise_rate_decay(setup):
    optimizer = setup("optimizer={lr: 1.5e-5, head_lr: 1e-3, layer_decay: 0.95}", "freeze=nothing").optimizer
    assert optimizer.defaults["fused"]
    for group in optimizer.param_groups:
        for name, parameter in zip(group["param_names"], group["params"], strict=True):
            depth = 2 if ".embeddings." in name else 1 if ".layer.0." in name else 0
            assert group["peak_lr"] == pytest.approx(1e-3 if ".heads." in name else 1.5e-5 * 0.95**depth)
            assert group["weight_decay"] == (0.01 if parameter.ndim > 1 else 0)


@pytest.mark.parametrize(
    ("schedule", "after"),
    [("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464]), ("constant", [1] * 4)],
)
def test_warm_up_and_decay(schedule, after):
    spec = Recipe.load("base", ["optimizer.warmup=0.34", f"optimizer.schedule={schedule}"]).optimizer
    assert [rate_factor(step, 6, spec) for step in range(6)] == pytest.approx([0.5, 1, *after], abs=1e-4)


def test_clipping(setup):
    stepper, norms = setup("optimizer.clip_norm=0.01"), []
    stepper.optimizer.register_step_pre_hook(
        lambda *_: norms.append(math.hypot(*(p.grad.norm() for p in stepper.parameters if p.grad is not None)))
    )
    stepper(State())
    assert norms == pytest.approx([0.01], rel=1e-3)


@pytest.mark.parametrize("rule", ["rows", "summed", "balanced"])
def test_loss_weights(setup, tmp_path, rule):
    tiny.write_csv(tmp_path / "few.csv", tiny.corpus(24, seed=3)["similarity"])
    stepper = setup(
        "sampling=mixed",
        "batch_size=10",
        f"loss_weights={rule}",
        "tasks.sentiment.weight=0.5",
        "tasks.similarity.train=few.csv",
    )

    def weight(batch, loss):
        by_rule = {
            "rows": [0.4, 0.4, 0.2],
            "summed": [1, 1, 1],
            "balanced": np.sqrt(120 / np.array([48, 48, 24])) / loss,
        }
        return by_rule[rule][batch.stream] * [0.5, 1, 1][batch.stream]

    expected = task_gradients(stepper, weight)
    for name, gradient in gradient_of_step(stepper).items():
        torch.testing.assert_close(gradient, sum(task[name] for task in expected), atol=1e-5, rtol=1e-4)


def test_balanced_weights_use_the_mean_loss_so_far(setup):
    stepper, state = setup("loss_weights=balanced", "tasks.paraphrase=null", "tasks.similarity=null"), State()
    state.overall.add("sentiment", 7.0, rows=24)
    (expected,) = task_gradients(stepper, lambda _, loss: 1 / ((7.0 * 24 + loss * 8) / 32))
    for name, gradient in gradient_of_step(stepper, state).items():
        torch.testing.assert_close(gradient, expected[name], atol=1e-5, rtol=1e-4)


def test_class_weights(setup, tmp_path):
    rows = [row for n, row in enumerate(tiny.corpus(48, seed=1)["sentiment"]) if n < 7 or row[1] == "good"]
    tiny.write_csv(tmp_path / "skewed.csv", rows)
    stepper = setup("tasks.sentiment.train=skewed.csv", "tasks.sentiment.class_weights=balanced")
    texts, labels = training_rows("sentiment")
    chances = stepper.model(**tiny.tokenize(stepper.tokenizer, list(texts))).logits.softmax(1)
    counts = Counter(label for _, label in rows[1:])
    losses = [-chances[n, n % 3].log() * counts.total() / (3 * counts[label]) for n, label in enumerate(labels)]
    assert loss_of(stepper, "sentiment.train").item() == approx(sum(losses) / 6)


def test_ordinal_smoothing_shares_the_label_with_its_neighbours(setup):
    stepper = setup("tasks.sentiment.labels=[bad, fine, good]", "tasks.sentiment.ordinal_smoothing=0.2")
    texts, _ = training_rows("sentiment")
    logits = stepper.model(**tiny.tokenize(stepper.tokenizer, list(texts))).logits
    targets = torch.tensor([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]] * 2)
    assert loss_of(stepper, "sentiment.train").item() == approx(-(targets * logits.log_softmax(1)).sum(1).mean())
    with pytest.raises(MinBertError, match="needs `labels`, in order"):
        setup("tasks.sentiment.ordinal_smoothing=0.2")


def test_swapped_pairs_come_in_either_order_and_alike_in_every_process(setup):
    stepper = setup("tasks.similarity.swap_pairs=true")
    firsts, seconds, _ = training_rows("similarity")
    orders = [stepper.tokenizer(list(a), list(b)).input_ids for a, b in [(firsts, seconds), (seconds, firsts)]]

    def drawn(owned, seed):
        share, random = Share(ROWS, owned, stepper.processes), np.random.default_rng(seed)
        return [ids.tolist() for ids in stream(stepper, "similarity.train").request(stepper.model, share, random).texts]

    draws = [drawn(ROWS, seed) for seed in range(12)]
    for row in ROWS:
        assert {tuple(draw[row]) for draw in draws} == {tuple(order[row]) for order in orders}
    assert drawn(ROWS[3:], 0) == draws[0][3:]


def test_coarse_labels_feed_a_finer_head(setup, tmp_path):
    tiny.write_csv(tmp_path / "coarse.csv", [["sentence", "sentiment"], ["the cat", 0], ["a dog", 1]])
    stepper = setup("tasks.sentiment.extra.polar={file: coarse.csv, classes: {0: [bad, fine], 1: good}}")
    chances = stepper.model(**tiny.tokenize(stepper.tokenizer, ["the cat", "a dog"])).logits.softmax(1)
    expected = -((chances[0, 0] + chances[0, 1]).log() + chances[1, 2].log()) / 2
    assert loss_of(stepper, "sentiment.extra.polar", np.arange(2)).item() == approx(expected)


def in_batch_loss(firsts, seconds, temperature):
    terms = [[(cos(first, second) / temperature).double().exp() for second in seconds] for first in firsts]
    return sum(-(row[n] / sum(row)).log() for n, row in enumerate(terms)) / len(terms)


def test_multiple_negatives_ranking_encodes_the_batch_once(setup, stock):
    stepper, calls = setup("objectives.mnr={loss: ranking, tasks: paraphrase, temperature: 0.1}"), []
    stepper.model.bert.embeddings.register_forward_pre_hook(
        lambda _, args: calls.append(len(args[0].packing.outputs.counts))
    )
    matches = [row[:2] for row in tiny.corpus(48, seed=1)["paraphrase"] if row[2] == "same"]
    firsts, seconds = (
        mean_vectors(stock, stepper.tokenizer(list(side)).input_ids) for side in zip(*matches[:6], strict=True)
    )
    assert loss_of(stepper, "mnr").item() == approx(in_batch_loss(firsts, seconds, 0.1))
    assert (calls, len(stream(stepper, "mnr").costs)) == ([12], len(matches))


def test_repeated_texts_are_not_negatives():
    scores = torch.randn(4, 4)
    pairs = np.array([[0, 1], [2, 1], [3, 0], [4, 5]])  # row 0 shares a text with rows 1 and 2
    rivals = [[0, 3], [1, 2, 3], [1, 2, 3], [0, 1, 2, 3]]
    expected = sum(scores[row, columns].exp().sum().log() - scores[row, row] for row, columns in enumerate(rivals)) / 4
    assert ranking_loss(scores, pairs).item() == approx(expected)


def test_simcse_refuses_a_backbone_without_dropout(fit, backbones, tmp_path):
    plain = tiny.with_config(backbones["bert"], tmp_path / "plain", hidden_dropout_prob=0)
    with pytest.raises(MinBertError, match="needs dropout"):
        fit(f"backbone={plain}", "objectives.views={loss: simcse}")


def test_simcse_contrasts_two_dropout_views(setup):
    stepper, views = setup("objectives.simcse={loss: simcse, pooling: pooler}", "dropout=0.1"), []
    stepper.model.bert.pooler.register_forward_hook(lambda *args: views.append(args[2]))
    loss = loss_of(stepper, "simcse")
    assert not torch.allclose(views[0][0::2], views[0][1::2], atol=1e-3)
    assert loss.item() == approx(in_batch_loss(views[0][0::2], views[0][1::2], 0.05))
    pairs = stream(stepper, "simcse").pairs
    assert (pairs[:, 0] == pairs[:, 1]).all()


def test_cosent_orders_the_embeddings(setup, stock):
    stepper = setup("objectives.embeddings={loss: cosent, tasks: similarity}")
    *sides, scores = training_rows("similarity")
    firsts, seconds = (mean_vectors(stock, stepper.tokenizer(list(side)).input_ids) for side in sides)
    cosines = [cos(*pair).item() for pair in zip(firsts, seconds, strict=True)]
    wrong = [math.exp(20 * (cosines[i] - cosines[j])) for i in ROWS for j in ROWS if scores[i] < scores[j]]
    assert loss_of(stepper, "embeddings").item() == approx(math.log(1 + sum(wrong)))


def test_objectives_on_single_texts_never_read_a_held_out_text(setup, tmp_path):
    secret = tiny.corpus(13, seed=2)["paraphrase"][1][0]
    with (tmp_path / "similarity-train.csv").open("a") as file:
        file.write(f"{secret.upper()}!,the rain,1\n")
    stepper = setup("objectives={simcse: {loss: simcse}, mlm: {loss: mlm}}")
    for name in ("simcse", "mlm"):
        texts = {
            stepper.tokenizer.decode(ids, skip_special_tokens=True).rstrip(" !") for ids in stream(stepper, name).texts
        }
        assert "the rain" in texts
        assert secret not in texts


def test_masked_language_modelling_starts_from_the_checkpoints_head(setup, backbone):
    stepper = setup(f"backbone={backbone}", "objectives.mlm={loss: mlm, mask_rate: 0.4}")
    objective = stream(stepper, "mlm")
    texts = objective.texts[ROWS]
    corrupted, chosen = objective.corrupt(texts.ids, np.random.default_rng(0))
    ids, mask = map(torch.tensor, Sequences(corrupted, texts.lengths).padded())
    labels = torch.tensor(Sequences(np.where(chosen, texts.ids, -100), texts.lengths).padded()[0]).masked_fill(
        ~mask, -100
    )
    expected = AutoModelForMaskedLM.from_pretrained(backbone)(ids, mask, labels=labels).loss
    assert loss_of(stepper, "mlm").item() == approx(expected)
    assert any(weights is stepper.model.get_input_embeddings().weight for weights in objective.head.parameters())


def test_masks_are_dynamic_and_in_berts_proportions(setup):
    stepper = setup("objectives.mlm={loss: mlm}")
    objective, ids = stream(stepper, "mlm"), np.tile([2, *range(40, 90), 3], 2000)
    (corrupted, chosen), (_, again) = (objective.corrupt(ids, np.random.default_rng(seed)) for seed in (0, 1))
    assert not chosen[ids < 5].any()
    assert (corrupted == ids)[~chosen].all()
    shares = [
        chosen[ids >= 5].mean(),
        (corrupted == 4)[chosen].mean(),
        (corrupted == ids)[chosen].mean(),
        again[chosen].mean(),
    ]
    assert shares == pytest.approx([0.15, 0.8, 0.1, 0.15], abs=0.015)


def test_a_backbone_without_an_mlm_head_says_so(setup, backbones, tmp_path):
    MinBertModel.from_pretrained(backbones["bert"]).save_pretrained(tmp_path / "bare")
    setup().tokenizer.save_pretrained(tmp_path / "bare")
    with pytest.raises(MinBertError, match="no masked-language-model head"):
        setup("backbone=bare", "objectives.mlm={loss: mlm}")
    assert loss_of(setup("backbone=bare", "objectives.mlm={loss: mlm, new_head: true}"), "mlm") > 0


def surgery(gradients, random):
    total = 0
    for task, gradient in enumerate(gradients):
        for other in random.permutation(len(gradients)):
            if other != task and gradient @ gradients[other] < 0:
                gradient = gradient - (gradient @ gradients[other]) / gradients[other].norm() ** 2 * gradients[other]
        total = total + gradient
    return total


@pytest.mark.parametrize("seed", range(5))
def test_pcgrad_equals_projection_one_by_one(seed):
    gradients = torch.randn(4, 5, generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(*(f(gradients, np.random.default_rng(seed)) for f in (without_conflicts, surgery)))


def test_a_pcgrad_step_projects_the_encoders_gradients_only(setup):
    stepper = setup("sampling=mixed", "batch_size=12", "loss_weights=summed", "optimizer.pcgrad=true")
    tasks, found = task_gradients(stepper, lambda *_: 1), gradient_of_step(stepper)

    def flat(gradients):
        return torch.cat([gradients[name].flatten() for name in found if name.startswith("bert.")])

    expected = surgery(list(map(flat, tasks)), np.random.default_rng([0, 0]))
    assert not torch.allclose(expected, sum(map(flat, tasks)), atol=1e-4)
    torch.testing.assert_close(flat(found), expected, atol=1e-5, rtol=1e-4)
    for name in (name for name in found if name.startswith("heads.")):
        torch.testing.assert_close(found[name], sum(task[name] for task in tasks), atol=1e-5, rtol=1e-4)


def test_distillation_from_a_teacher_with_another_tokenizer(setup, models, tmp_path):
    (tmp_path / "unlabelled.txt").write_text("the cat\na dog\n")
    stepper = setup(
        f"distillation={{teacher: {models['roberta']}, weight: 0.3, temperature: 2}}",
        "tasks.sentiment.extra.raw={file: unlabelled.txt, labelled: false}",
    )
    teacher = Predictor.from_pretrained(models["roberta"])

    def outputs(task, inputs):
        own = stepper.model(**tiny.tokenize(stepper.tokenizer, inputs), task=task).logits
        return own, torch.tensor(teacher.logits(task, inputs))

    def soft_loss(own, taught):
        p, q = (taught / 2).softmax(1), (own / 2).softmax(1)
        return 4 * (p * (p / q).log()).sum(1).mean()

    own, taught = outputs("sentiment", list(training_rows("sentiment")[0]))
    hard = -own.softmax(1)[ROWS, ROWS % 3].log().mean()
    assert loss_of(stepper, "sentiment.train").item() == approx(0.3 * soft_loss(own, taught) + 0.7 * hard)
    assert loss_of(stepper, "sentiment.extra.raw", np.arange(2)).item() == approx(
        soft_loss(*outputs("sentiment", ["the cat", "a dog"]))
    )
    first, second, scores = training_rows("similarity")
    own, taught = outputs("similarity", list(zip(first, second, strict=True)))
    expected = 0.3 * ((own - taught) ** 2).mean() + 0.7 * ((own[:, 0] - torch.tensor(scores)) ** 2).mean()
    assert loss_of(stepper, "similarity.train").item() == approx(expected)


def test_a_teacher_reads_each_row_once(setup, models, monkeypatch):
    setup(f"distillation.teacher={models['siamese']}")
    monkeypatch.setattr(Predictor, "logits", lambda *_: pytest.fail("the teacher ran again"))
    assert np.isfinite(
        stream(setup(f"distillation.teacher={models['siamese']}", "seed=5"), "paraphrase.train").teaching.logits
    ).all()


def test_a_teacher_reads_in_the_launchers_precision(recipe_file, model, tmp_path, monkeypatch):
    formats, logits = set(), Predictor.logits
    monkeypatch.setattr("minbert_hf.data.cache.cached_assets_path", lambda *_: tmp_path / "no cache")
    monkeypatch.setattr(Predictor, "logits", lambda *a: formats.add(torch.get_autocast_dtype("cpu")) or logits(*a))
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    prepare(Recipe.load(recipe_file, ["precision=auto", f"distillation.teacher={model}"]), torch.device("cpu"))
    assert formats == {torch.float16}


def test_a_teacher_with_other_classes_or_none_is_refused(setup, model):
    labels = "tasks.sentiment.labels=[good, fine, bad]"
    with pytest.raises(MinBertError, match="no task 'sentiment' with the same"):
        setup(f"distillation.teacher={model}", labels)
    with pytest.raises(MinBertError, match="Train it first"):
        setup("distillation.teacher=./runs/absent")
    with pytest.raises(MinBertError, match="needs a teacher"):
        setup(labels, "tasks.sentiment.train.labelled=false")


@pytest.mark.parametrize("encoding", ["joint", "siamese"])
def test_a_frozen_encoder_reads_each_text_once_and_without_dropout(setup, encoding):
    shared = ["tasks.paraphrase.swap_pairs=true", f"tasks.paraphrase.encoding={encoding}"]
    heads = ["tasks.sentiment.dropout=0", "tasks.paraphrase.dropout=0"]
    frozen, plain = setup("freeze=encoder", "dropout=0.5", *shared, *heads), setup(*shared)
    frozen.model.bert.embeddings.register_forward_pre_hook(lambda *_: pytest.fail("the encoder ran again"))
    for name in ("sentiment.train", "paraphrase.train"):
        assert loss_of(frozen, name).item() == approx(loss_of(plain, name))


def test_the_courses_overall_score(fit):
    record = fit("evaluation.overall=course")
    sentiment, paraphrase, similarity = (result.score for result in record.results.values())
    assert record.overall == pytest.approx((sentiment + paraphrase + (similarity + 1) / 2) / 3)
