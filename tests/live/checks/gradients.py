"""Which parameters a forward program trains, against Paddle's backward pass on random graphs."""

import random

import paddle
from paddle.nn import functional
from paddle.static import nn

import psdesc
from tests.live.checks.jobs import parsed, settings


def frozen(x, _):
    return nn.fc(x, 4, weight_attr=paddle.ParamAttr(trainable=False))


def stopped(x, _):
    out = nn.fc(x, 4)
    out.stop_gradient = True
    return out


def half(x, y):
    return paddle.concat([x, y], axis=1)[:, :4]


LAYERS = [
    *[lambda x, _: nn.fc(x, 4)] * 4,
    frozen,
    stopped,
    half,
    lambda x, y: x * y,
    lambda x, y: paddle.maximum(x, y),
    lambda x, y: paddle.where(x > y, x, paddle.zeros_like(y)),
    lambda x, y: paddle.cast(x > 0, "float32") + y,
    lambda x, y: paddle.cast(paddle.cast(x, "int64"), "float32") + y,
    lambda x, y: paddle.cast(paddle.topk(x, 4)[1], "float32") + y,
    lambda x, y: paddle.take_along_axis(x, paddle.argsort(y), 1),
    lambda x, y: paddle.reshape(x, paddle.shape(y)).reshape([-1, 4]),
    lambda x, y: functional.binary_cross_entropy_with_logits(x, y, reduction="none"),
    lambda x, y: functional.log_loss(x[:, :1], y[:, :1]).tile([1, 4]),
    lambda x, y: functional.softmax_with_cross_entropy(x, y, soft_label=True).tile([1, 4]),
    lambda x, _: paddle.floor(x),
    lambda x, _: x.detach(),
    lambda x, _: functional.dropout(x),
    lambda x, _: nn.batch_norm(x),
    lambda x, _: nn.layer_norm(x),
    lambda x, _: nn.data_norm(x),
]


def random_graphs(count):
    paddle.enable_static()
    partly_trained = 0
    for seed in range(count):
        rng, main, startup = random.Random(seed), paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            values = [nn.fc(paddle.static.data("x", [-1, 4], "float32"), 4)]
            for _ in range(12):
                values.append(rng.choice(LAYERS)(rng.choice(values[-3:]), rng.choice(values)))
            loss = paddle.mean(nn.fc(values[-1], 1))
            files = psdesc.generate((main, startup), settings(), loss=loss).files
            paddles = {parameter.name for parameter, _ in paddle.static.append_backward(loss)}
        tables = parsed(files["trainer.prototxt"].decode(), "trainer").pull_dense_param.dense_table
        ours = {name for table in tables for name in table.dense_value_name}
        assert ours == paddles, (seed, ours ^ paddles)
        partly_trained += 2 < len(paddles) < len(main.all_parameters())
    assert partly_trained > count / 3
