import numpy as np
import pytest

import tensorwright as tw
from tests.support.models import parse


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_scale_that_may_keep_an_open_size_is_refused(mode):
    pytest.importorskip("openvino")
    model = parse(f"""(float[1, 1, h, w] x) => (float[1, 1, ?, ?] y)
        <float[4] s = {{1, 1, 2, 1.1}}> {{ y = Resize<mode = "{mode}">(x, , s) }}""")
    with pytest.raises(tw.ModelError, match="ignores a scale"):
        tw.Session(model, "openvino")


def test_a_scale_that_keeps_the_size_still_moves_the_columns():
    model = parse("""(float[1, 1, h, w] x) => (float[1, 1, ?, ?] y)
        <float[4] s = {1, 1, 2, 1.1}> { y = Resize<mode = "linear">(x, , s) }""")
    x = np.arange(8, dtype=np.float32)
    [[[line, _]]] = tw.Session(model).run({"x": x[None, None, None]})["y"].numpy()
    np.testing.assert_allclose(line, ((x + 0.5) / 1.1 - 0.5).clip(0), atol=1e-5)
