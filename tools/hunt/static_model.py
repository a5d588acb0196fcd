"""A PaddleRec static model whose shape comes from `hyper_parameters.net`, which `jobs.py` draws."""

import json

import paddle
from paddle.distributed import fleet
from paddle.nn import functional
from paddle.static import nn

OPTIMIZER = "hyper_parameters.optimizer."


def parameter(spec, **more):
    decay = paddle.regularizer.L2Decay(1e-4) if spec.get("decay") else None
    rate = spec.get("rate", 1.0)
    return paddle.ParamAttr(learning_rate=rate, regularizer=decay, trainable=not spec["frozen"], **more)


class StaticModel:
    def __init__(self, config):
        self.config = config
        self.spec = json.loads(config["hyper_parameters.net"])

    def create_feeds(self, is_infer=False):
        data = paddle.static.data
        feeds = [data("label", [-1, 1], "int64"), data("dense", [-1, 4], "float32")]
        for table in self.spec["tables"]:
            names = (f"{table['name']}_{slot}" for slot in range(table["slots"]))
            feeds += [data(name, [-1, 1], "int64", lod_level=int(table["ragged"])) for name in names]
        return feeds

    def embed(self, table, slots, shows, clicks):
        attr = parameter(table, name=table["name"], initializer=paddle.nn.initializer.Uniform(-0.05, 0.05))
        size, padding = [self.spec["vocabulary"] + 1, table["width"]], table["padding"]
        if table["api"] == "sparse_embedding":
            entry = {
                "show_click": paddle.distributed.ShowClickEntry(shows.name, clicks.name),
                "count": paddle.distributed.CountFilterEntry(3),
                "probability": paddle.distributed.ProbabilityEntry(0.5),
            }.get(table["entry"])
            rows = [nn.sparse_embedding(s, size, padding, entry=entry, param_attr=attr) for s in slots]
        elif table["api"] == "static_layer":
            rows = [
                nn.embedding(s, size, is_sparse=True, padding_idx=padding, param_attr=attr) for s in slots
            ]
        else:
            layer = paddle.nn.Embedding(*size, padding, table["api"] == "sparse_layer", weight_attr=attr)
            rows = [layer(slot) for slot in slots]
        if table["ragged"]:
            rows = [nn.sequence_pool(each, table["pool"]) for each in rows]
        rows = [paddle.reshape(each, [-1, table["width"]]) for each in rows]
        if table["cvm"]:
            counts = paddle.concat([shows, clicks], axis=1)
            counts.stop_gradient = True
            rows = [nn.continuous_value_model(each, counts, table["cvm"] == "keep") for each in rows]
        return rows

    def head(self, x, label, clicks):
        """The probability of a click, and its loss."""
        kind = self.spec["loss"]
        if kind == "softmax":
            logits = paddle.nn.Linear(x.shape[1], 2)(x)
            return functional.softmax(logits)[:, 1:], functional.cross_entropy(logits, label)
        logit = paddle.nn.Linear(x.shape[1], 1)(x)
        probability = functional.sigmoid(logit)
        if kind == "log":
            return probability, paddle.mean(functional.log_loss(probability, clicks))
        return probability, functional.binary_cross_entropy_with_logits(logit, clicks, reduction=kind)

    def net(self, feeds, is_infer=False):
        spec, (label, dense, *slots) = self.spec, feeds
        clicks = paddle.cast(label, "float32")
        shows = paddle.full_like(clicks, 1.0)
        parts = [dense]
        for table in spec["tables"]:
            parts += self.embed(table, slots[: table["slots"]], shows, clicks)
            slots = slots[table["slots"] :]
        x = paddle.concat(parts, axis=1)
        if spec["data_norm"]:
            x = nn.data_norm(x, name=paddle.utils.unique_name.generate("norm"))
        for layer in spec["layers"]:
            x = paddle.nn.Linear(x.shape[1], layer["size"], weight_attr=parameter(layer))(x)
            if layer["norm"]:
                norm = paddle.nn.BatchNorm1D if layer["norm"] == "batch" else paddle.nn.LayerNorm
                x = norm(layer["size"])(x)
            x = paddle.nn.PReLU()(x) if layer["act"] == "prelu" else getattr(functional, layer["act"])(x)
            if layer["dropout"]:
                x = functional.dropout(x, 0.1)
        probability, cost = self.head(x, label, clicks)
        self.losses = [cost]
        if spec.get("heads") == "summed":
            self.losses = [cost + 0.5 * self.head(x, label, clicks)[1]]
        elif spec.get("heads") == "losses":
            self.losses.append(self.head(x, label, clicks)[1])
        if spec["auc"]:
            paddle.static.auc(
                paddle.concat([1 - probability, probability], axis=1), label, num_thresholds=255
            )
        self._cost, self.inference_target_var = self.losses[0], probability
        return {"cost": cost}

    def optimizer(self):
        spec, rate, prefix = self.spec, self.config[OPTIMIZER + "learning_rate"], OPTIMIZER + "lr_scheduler."
        schedule = {key[len(prefix) :]: value for key, value in self.config.items() if key.startswith(prefix)}
        if schedule:
            rate = getattr(paddle.optimizer.lr, schedule.pop("class"))(learning_rate=rate, **schedule)
        clips = {"norm": paddle.nn.ClipGradByNorm, "value": paddle.nn.ClipGradByValue}
        clip = clips.get(spec["clip"], paddle.nn.ClipGradByGlobalNorm)(5.0) if spec["clip"] else None
        kind, options = self.config[OPTIMIZER + "class"], {}
        if spec.get("decay") and kind != "AdamW":
            options["weight_decay"] = getattr(paddle.regularizer, spec["decay"])(1e-4)
        optimizer = getattr(paddle.optimizer, kind)(learning_rate=rate, grad_clip=clip, **options)
        return paddle.static.amp.decorate(optimizer, dtype=spec["amp"]) if spec.get("amp") else optimizer

    def create_optimizer(self, strategy=None):
        """For PaddleRec, which builds one model, this adds the second program that `record.py` builds."""
        losses = list(self.losses)
        startups = [paddle.static.default_startup_program() for _ in losses]
        if self.spec.get("heads") == "programs":
            startups.append(paddle.static.Program())
            with paddle.static.program_guard(paddle.static.Program(), startups[-1]):
                second = StaticModel(self.config)
                losses.append(second.net(second.create_feeds())["cost"])
        optimizer = self.optimizer()
        if strategy is not None:
            optimizer = fleet.distributed_optimizer(optimizer, strategy)
        if len(losses) == 1:
            optimizer.minimize(self._cost)
        else:
            optimizer.minimize(losses, startups)
