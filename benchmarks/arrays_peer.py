"""Feature code for any namespace of the Array API standard, and its export by ndonnx."""


def features(xp, x, seconds):
    filled = xp.where(xp.isnan(x), 0.0, x)
    scaled = xp.clip((filled - xp.mean(filled, axis=0)) / xp.std(filled, axis=0), -3.0, 3.0)
    weekday = xp.astype((seconds // 86400 + 3) % 7, xp.float32)
    positive = xp.sum(xp.astype(filled > 0, xp.float32), axis=1, keepdims=True)
    return xp.concat([scaled, xp.log(xp.abs(filled) + 1), weekday[:, None], positive], axis=1)


def exported_by_ndonnx():
    import ndonnx

    inputs = {
        "x": ndonnx.argument(shape=("n", 16), dtype=ndonnx.float32),
        "seconds": ndonnx.argument(shape=("n",), dtype=ndonnx.int64),
    }
    return ndonnx.build(inputs, {"output": features(ndonnx, **inputs)}).SerializeToString()
