import paddle


def click_logit(slots, price, *, vocabulary, width, hidden):
    table = paddle.ParamAttr(name="interests", initializer=paddle.nn.initializer.Uniform(-0.1, 0.3))
    rows = [paddle.static.nn.sparse_embedding(ids, [vocabulary, width], param_attr=table) for ids in slots]
    x = paddle.concat([*(paddle.reshape(row, [-1, width]) for row in rows), price], axis=1)
    for size in hidden:
        x = paddle.static.nn.fc(x, size, activation="relu")
    return paddle.static.nn.fc(x, 1)
