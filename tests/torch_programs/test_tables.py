"""Which tables a module has, and which input feeds which."""

import dataclasses
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.nn import functional

import psdesc
from psdesc._model.reader import read_model
from tests.torch_programs.helpers import (
    CLICK,
    IDS,
    ONE_PS,
    bag,
    log_loss,
    module_of,
    one_ps_tables,
    program_of,
    pslib_trainer,
    slots_by_table,
    table,
)


def plain(self, ids, click):
    return log_loss(self.out(self.emb(ids)), click)


def simple(**members):
    return module_of(plain, **{"emb": table(), "out": nn.Linear(4, 1), **members}), (IDS, CLICK)


def by_rule(findings, rule):
    return [finding for finding in findings if finding.rule == rule]


def test_only_sparse_embeddings_are_sparse_tables():
    def forward(self, a, click):
        ids = a.view(-1, 1)
        by_function = functional.embedding(a, self.bare, sparse=True)
        return log_loss(torch.cat([self.emb(a), self.bags(ids), self.small(a), by_function], 1), click)

    members = {"bags": bag(6), "small": nn.Embedding(10, 2), "bare": nn.Parameter(torch.zeros(9, 3))}
    tables, _ = one_ps_tables(module_of(forward, emb=table(), **members), (IDS, CLICK))
    assert tables == [("bags", 6), ("bare", 3), ("emb", 4), ("MergedDense", 20)]


def test_a_shared_weight_is_one_table_with_every_slot():
    def forward(self, query, title, tags, click):
        return log_loss(self.words(query) * self.again(title) + self.tied(tags.unsqueeze(1)), click)

    words, tied = table(), bag()
    tied.weight = words.weight
    module = module_of(forward, words=words, again=words, tied=tied)
    assert one_ps_tables(module, (IDS, IDS, IDS, CLICK))[0] == [("words", 4)]
    assert slots_by_table(module, (IDS, IDS, IDS, CLICK)) == [["query", "title", "tags"]]


def test_frozen_and_unreached_parameters_are_in_no_table():
    def forward(self, ids, click):
        rows = self.emb(ids)
        self.metric(rows)
        scores = self.out(self.frozen(rows)) + self.teacher(rows).detach() + self.like.new_zeros(1)
        return log_loss(scores.expand_as(self.shape_only(rows)), click)

    names = ("out", "metric", "teacher", "shape_only", "idle")
    module = module_of(
        forward,
        emb=table(),
        idle_table=table(),
        like=nn.Parameter(torch.ones(1)),
        frozen=nn.Linear(4, 4).requires_grad_(False),
        **{name: nn.Linear(4, 1, bias=False) for name in names},
    )
    tables, findings = one_ps_tables(module, (IDS, CLICK))
    assert tables == [("emb", 4), ("MergedDense", 4)]
    assert list(pslib_trainer(module, (IDS, CLICK)).dense_table[0].dense_variable_name) == ["out.weight"]
    (note,) = by_rule(findings, "torch-parameter-unused")
    assert all(f"`{name}" in note.message for name in (*names[1:], "idle_table", "like"))
    assert "frozen" not in note.message


def test_a_frozen_sparse_table_is_the_error_that_it_is_on_paddle():
    generated = psdesc.generate(simple(emb=table().requires_grad_(False)), ONE_PS)
    error = next(finding for finding in generated.findings if finding.severity == "error")
    assert "`emb` gets no gradient" in error.message
    assert (error.file.endswith("test_tables.py"), error.line) == (True, plain.__code__.co_firstlineno + 1)


def test_a_slot_without_gradient_is_pulled_only():
    def forward(self, seen, wanted, click):
        return log_loss(self.emb(seen).detach() * self.emb(wanted), click)

    use = pslib_trainer(module_of(forward, emb=table()), (IDS, IDS, CLICK)).sparse_table[0]
    assert list(use.slot_key) == ["2", "1"]
    assert list(use.slot_gradient) == [use.slot_value[0] + "@GRAD"]


def test_a_custom_autograd_function_passes_the_gradient():
    class Opaque(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.tensor(x.tolist())

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    module = module_of(lambda self, ids, click: log_loss(Opaque.apply(self.emb(ids)), click), emb=table())
    assert one_ps_tables(module, (IDS, CLICK))[0] == [("emb", 4)]


def test_each_input_feeds_its_own_table_whatever_the_order():
    def forward(self, user, item, click):
        return log_loss(self.items(item.long().reshape(-1)) * self.user(user[:, 0]), click)

    module = module_of(forward, user=table(), items=table())
    inputs = IDS.view(-1, 1), IDS.int(), CLICK
    assert slots_by_table(module, inputs) == [["item"], ["user_input"]]


def test_columns_that_are_looked_up_apart_are_slots():
    def forward(self, x):
        first, second = x[:, 1:3].unbind(1)
        rows = self.embs[0](second) + self.embs[1](first) + self.embs[1](x[:, 3:]).sum(1)
        return log_loss(rows, x[:, 0])

    module = module_of(forward, embs=nn.ModuleList([table(), table()]))
    inputs = (torch.ones(3, 5, dtype=torch.int64),)
    assert slots_by_table(module, inputs) == [["x_2"], ["x_1", "x_3"]]
    feeds = [(var.name, var.shape[1]) for var in program_of(module, inputs).feeds]
    assert feeds == [("x_0", 1), ("x_1", 1), ("x_2", 1), ("x_3", 2)]


def test_computed_ids_are_not_taken_for_the_feed():
    def forward(self, ids, click):
        ids += 1
        return log_loss(self.emb(ids), click)

    program = program_of(module_of(forward, emb=table()), (IDS, CLICK))
    assert not program.variables[program.lookups[0].ids].is_feed
    assert IDS.tolist() == [3, 1, 4, 1]


def test_ids_of_any_rank_are_accepted():
    module = module_of(lambda self, ids, click: log_loss(self.emb(ids), click), emb=table())
    assert one_ps_tables(module, (IDS.view(4, 1, 1).expand(4, 2, 3), CLICK))[0] == [("emb", 4)]


class Pair(NamedTuple):
    ids: torch.Tensor
    click: torch.Tensor


@dataclasses.dataclass(frozen=True)
class Record:
    ids: torch.Tensor
    click: torch.Tensor
    note: str = "not a feed"


def by_key(self, batch):
    return log_loss(self.emb(batch["ids"]), batch["click"])


def by_attribute(self, batch):
    return log_loss(self.emb(batch.ids), batch.click)


@pytest.mark.parametrize(
    ("forward", "inputs", "slots"),
    [
        (by_key, ({"ids": IDS, "click": CLICK},), "ids click"),
        (by_key, {"click": CLICK, "ids": IDS}, "click ids"),
        (lambda self, **batch: by_key(self, batch), {"ids": IDS, "click": CLICK}, "ids click"),
        (
            lambda self, *, ids, click: log_loss(self.emb(ids), click),
            {"ids": IDS, "click": CLICK},
            "ids click",
        ),
        (by_attribute, (Pair(IDS, CLICK),), "ids click"),
        (by_attribute, Pair(IDS, CLICK), "ids click"),
        (by_attribute, Record(IDS, CLICK), "ids click"),
        (lambda self, a, b: log_loss(self.emb(a), b), [IDS, CLICK], "a b"),
        (lambda self, *feeds: log_loss(self.emb(feeds[0]), feeds[1]), (IDS, CLICK), "feeds_0 feeds_1"),
        (lambda self, ids: self.emb(ids).mean(), IDS, "ids"),
        (lambda self, ids, scale, unset: self.emb(ids).mean() * scale, (IDS, 0.5, None), "ids"),
        (
            lambda self, a, b: log_loss(self.emb(a["x"]), b["x"]),
            ({"x": IDS}, {"x": CLICK}),
            "x b_x",
        ),
    ],
)
def test_feeds_are_named_after_arguments_and_keys(forward, inputs, slots):
    assert read_model((module_of(forward, emb=table()), inputs)).slots == tuple(slots.split())


def test_a_bag_is_a_ragged_feed_and_its_offsets_are_no_feed():
    def forward(self, words, offsets, weights, click):
        return log_loss(self.emb(words, offsets, weights), click)

    inputs = torch.arange(6), torch.tensor([0, 1, 1, 4]), torch.ones(6), CLICK
    program = program_of(module_of(forward, emb=bag(mode="sum")), inputs)
    assert [(var.name, var.lod_level) for var in program.feeds] == [
        ("words", 1),
        ("weights", 1),
        ("click", 0),
    ]


@pytest.mark.parametrize(
    ("wrap", "loss", "trained"),
    [
        (lambda first, second: (first, second), None, "a"),
        (lambda first, second: (first, second), "loss_1", "b"),
        (lambda first, second: (first.expand(4), second), None, "b"),
        (lambda first, second: {"aux": first, "loss": second}, None, "b"),
        (lambda first, second: {"auc": first.detach(), "total": second}, None, "b"),
        (lambda first, second: {"task_0": first, "task_1": second}, "task_0", "a"),
    ],
)
def test_the_loss_among_several_results(wrap, loss, trained):
    module = module_of(lambda self, ids: wrap(self.a(ids).mean(), self.b(ids).mean()), a=table(), b=table())
    assert program_of(module, (IDS,), losses=[loss] if loss else []).trained == [trained]


def test_several_losses_with_other_names_are_not_guessed_between():
    module = module_of(lambda self, ids: {"ctr": self.a(ids).sum(), "cvr": self.a(ids).mean()}, a=table())
    with pytest.raises(psdesc.CannotRunError, match="`ctr` or `cvr`"):
        program_of(module, (IDS,))


def test_the_callers_module_and_generator_are_left_alone():
    module, inputs = simple(out=nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)))
    before = {name: value.clone() for name, value in module.eval().state_dict().items()}
    state = torch.get_rng_state()
    with torch.no_grad():
        assert one_ps_tables(module, inputs)[0] == [("emb", 4), ("MergedDense", 13)]
    torch.testing.assert_close(module.state_dict(), before)
    assert torch.get_rng_state().equal(state)
    assert not any(layer.training for layer in module.modules())
    assert all(parameter.grad is None for parameter in module.parameters())


def test_lazy_layers_get_their_sizes():
    assert one_ps_tables(*simple(out=nn.LazyLinear(3)))[0] == [("emb", 4), ("MergedDense", 15)]


def test_a_module_on_the_meta_device():
    module, inputs = simple(emb=table(rows=10**12, device="meta"), out=nn.Linear(4, 1, device="meta"))
    assert one_ps_tables(module, [x.to("meta") for x in inputs])[0] == [("emb", 4), ("MergedDense", 5)]


@pytest.mark.parametrize(
    ("fill", "assumed"),
    [
        (lambda weight: None, "normal(0, 1)"),
        (lambda weight: weight.normal_(0, 0.02), "normal(0, 0.02)"),
        (lambda weight: weight.uniform_(-0.05, 0.05), "uniform(-0.05, 0.05)"),
        (lambda weight: weight.zero_(), "constant(0)"),
    ],
)
def test_a_live_modules_initializer_is_told_from_its_values(fill, assumed):
    module, inputs = simple(emb=table(rows=5000))
    fill(module.emb.weight.data)
    (note,) = by_rule(one_ps_tables(module, inputs)[1], "program-assumption")
    assert f"`emb` is assumed to be {assumed}," in note.message


def test_pretrained_vectors_are_pointed_to_migrate():
    emb = nn.Embedding.from_pretrained(torch.arange(40.0).reshape(10, 4), freeze=False, sparse=True)
    (note,) = by_rule(one_ps_tables(*simple(emb=emb))[1], "program-assumption")
    assert "psdesc migrate --vectors emb=FILE" in note.fix


def test_options_that_servers_lack_are_warned_of():
    _, findings = one_ps_tables(*simple(emb=table(max_norm=1.0, scale_grad_by_freq=True)))
    assert [f.message.split("`")[1] for f in by_rule(findings, "torch-option-lost")] == [
        "max_norm",
        "scale_grad_by_freq",
    ]


def test_reading_a_whole_sparse_table_is_refused_but_its_shape_is_not():
    def forward(self, ids, whole):
        weight = self.emb.weight
        rows = self.emb(ids.to(weight.device)).type_as(weight) / weight.shape[1] / weight.size(1)
        return (rows + weight.new_ones(1)).sum() + (weight.square().sum() if whole else 0)

    module = module_of(forward, emb=table(rows=10**12, device="meta"))
    assert program_of(module, (IDS, False)).trained == ["emb"]
    with pytest.raises(
        psdesc.InputError, match="`square` reads the whole of the sparse table `emb`"
    ) as caught:
        program_of(module, (IDS, True))
    assert caught.value.findings[0].line == forward.__code__.co_firstlineno + 3


def test_so_is_reading_the_whole_of_a_table_that_only_a_call_makes_sparse():
    def forward(self, ids):
        return self.rows.norm() + functional.embedding(ids, self.rows, sparse=True).sum()

    with pytest.raises(psdesc.InputError, match="`norm` reads the whole of the sparse table `rows`"):
        program_of(module_of(forward, rows=nn.Parameter(torch.ones(5, 2))), (IDS,))
