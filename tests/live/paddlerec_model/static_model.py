"""A click model in PaddleRec's convention. Its feeds are declared in another order than the data's."""

import paddle
from towers import click_logit


class StaticModel:
    def __init__(self, config):
        self.config = config

    def setting(self, name):
        return self.config.get(f"hyper_parameters.{name}")

    def create_feeds(self, is_infer=False):
        price = paddle.static.data("price", [None, 2], "float32")
        slots = [paddle.static.data(f"s{i}", [None, 1], "int64") for i in range(self.setting("slot_count"))]
        return [paddle.static.data("click", [None, 1], "float32"), *slots, price]

    def net(self, feeds, is_infer=False):
        click, *slots, price = feeds
        sizes = {name: self.setting(name) for name in ("vocabulary", "width", "hidden")}
        logit = click_logit(slots, price, **sizes)
        self._cost = paddle.nn.functional.binary_cross_entropy_with_logits(logit, click)
        print("The network is built.")
        return {"cost": self._cost, "mean_logit": paddle.mean(logit)}

    def create_optimizer(self, strategy=None):
        optimizer = paddle.optimizer.Adam(self.setting("optimizer.learning_rate"))
        if strategy is not None:
            optimizer = paddle.distributed.fleet.distributed_optimizer(optimizer, strategy)
        optimizer.minimize(self._cost)
