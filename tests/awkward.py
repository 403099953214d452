"""Kinds of input that have broken other libraries. The host and the GPU each run all of these.

known_values.py has the smallest case of most kinds. A subclass gives the fixtures `xp`, its array library, and `run`.
"""

import ml_dtypes
import numpy as np
import pytest

import rawfuse as rf
from tests.models import linear, randomised

MANY = 70_001  # more than a grid's second or third axis may have


def awkward_rows(count, length):
    x = np.random.default_rng(0).standard_normal((count, length), np.float32)
    x[0] += 10_000
    x[1], x[2], x[3, 0] = 11.1, 10000.1, 1e5
    x[4] = np.resize([1e30, -1e30], length)
    x[5] = np.resize([100, 1e30, -20, -1e30], length)
    x[6, 1::2], x[7, -1], x[8, 0], x[9], x[10] = np.nan, np.inf, -np.inf, np.inf, -np.inf
    x[-1] = x[-1].round()
    return x


# Each works along rows of that length.
ALONG_ROWS = {
    "layer norm": lambda length: rf.LayerNorm(length),
    "group norm": lambda length: rf.GroupNorm(2, length),
    "root mean square": lambda length: rf.RMSNorm(length),
    "softmax": lambda _: rf.Softmax(),
    "log softmax": lambda _: rf.LogSoftmax(),
    "log sum exp": lambda _: rf.LogSumExp(1),
    "min": lambda _: rf.Min(1),
    "arg min": lambda _: rf.ArgMin(1),
    "max pool": lambda _: rf.MaxPool1d(2),
    "gates": lambda _: rf.Sequential(rf.SiLU(), rf.Mish(), rf.GELU(), rf.Softplus()),
    "clips": lambda _: rf.Sequential(rf.ReLU(), rf.Hardtanh(0, 1e31), rf.Clamp(-1)),
}
DOWN_COLUMNS = {
    "batch norm": lambda count: rf.BatchNorm(count),
    "softmax down": lambda _: rf.Softmax(0),
    "arg max down": lambda _: rf.ArgMax(0),
}


def assert_close(y, model, x):
    exact = model.reference(x)
    np.testing.assert_allclose(y, exact.astype(y.dtype), rtol=2e-6, atol=1e-6)


class AfterAProduct:
    @pytest.mark.parametrize("length", [12, 250])
    @pytest.mark.parametrize("name", [*ALONG_ROWS, *DOWN_COLUMNS])
    def test_awkward_values(self, run, name, length):
        """A product of zeros and a Bias put exactly these values in a fused step."""
        values = awkward_rows(40, length) if name in ALONG_ROWS else awkward_rows(40, length).T
        rows, cols = values.shape
        planted, layer = rf.Bias(values.shape), (ALONG_ROWS | DOWN_COLUMNS)[name](cols)
        planted.bias = values
        y = run(rf.Sequential(linear(np.zeros((cols, 8))), planted, layer), np.ones((rows, 8), np.float32))
        assert_close(y, layer, values)

    def test_no_hidden_tf32(self, run):
        for rows, cols in [(1, 1), (12, 40), (300, 200)]:
            assert (run(linear(np.ones((cols, 16))), np.full((rows, 16), 1 + 2**-12, np.float32)) == 16.00390625).all()

    def test_sums_and_statistics_of_halves_are_wider(self, run):
        for rows, cols in [(1, 4), (40, 40)]:
            x = np.float16([[32000] * 4 + [-32000] * 4] * rows)
            assert not run(linear(np.ones((cols, 8))), x).any()
            swings = linear(np.resize([1, -1], (cols, 1)) * np.eye(1, 8))
            assert (run(rf.Sequential(swings, rf.LayerNorm(cols, eps=1e-12)), x) == np.resize([1, -1], cols)).all()

    def test_many_rows_and_many_groups(self, run):
        for rows, cols in [(MANY, 8), (3, 4 * MANY)]:
            model = randomised(rf.Sequential(rf.Linear(5, cols), rf.GroupNorm(cols // 4, cols, eps=0.1)))
            x = np.random.default_rng(0).standard_normal((rows, 5), np.float32)
            np.testing.assert_allclose(run(model, x), model.reference(x), rtol=1e-5, atol=1e-5)


class Alone:
    @pytest.mark.parametrize("length", [4, 10, 256, 1030, 40_002])
    @pytest.mark.parametrize("name", [*ALONG_ROWS, *DOWN_COLUMNS])
    def test_awkward_values(self, run, name, length):
        x = awkward_rows(12, length) if name in ALONG_ROWS else awkward_rows(12, length).T.copy()
        layer = (ALONG_ROWS | DOWN_COLUMNS)[name](x.shape[1])
        assert_close(run(layer, x), layer, x)

    def test_two_million_values_that_are_constant_or_have_an_outlier(self, run):
        x = awkward_rows(12, 2_000_000)[1:4]
        y = run(rf.LayerNorm(x.shape[1]), x)
        assert not y[:2].any()
        wide = x[2].astype(np.longdouble)
        np.testing.assert_allclose(y[2, 1:], ((wide - wide.mean()) / np.sqrt(wide.var() + 1e-5))[1:], rtol=0, atol=1e-6)

    def test_a_long_reduction(self, run):
        x = np.random.default_rng(0).random(40_000_000, np.float32)
        np.testing.assert_allclose(run(rf.Sum(0), x), x.sum(dtype=np.float64), rtol=1e-7)

    def test_a_long_flat_product(self, run):
        model = linear(np.full((2, 150_528), 1 / 150_528))
        np.testing.assert_allclose(run(model, np.full((2, 150_528), 0.7, np.float32)), 0.7, rtol=1e-5)

    def test_halves_are_measured_in_a_wider_type(self, run):
        assert run(rf.LayerNorm(4, eps=1e-12), np.float16([[300, -300, 300, -300]])).tolist() == [[1, -1, 1, -1]]
        assert run(rf.Mean(0), np.full(100_000, 60_000, np.float16)) == 60_000

    def test_running_statistics(self, run):
        norm, average = rf.BatchNorm(1), rf.BatchNorm(1, momentum=None)
        run(norm, np.float32([[1], [2], [3], [4]]))
        np.testing.assert_allclose([*norm.running_mean, *norm.running_var], [0.25, 1.066667], rtol=1e-6)
        for batch in ([[0], [2]], [[4], [8]]):
            run(average, np.float32(batch))
        assert (average.running_mean, average.running_var, average.num_batches_tracked) == (3.5, 5, 2)

    def test_an_infinity_anywhere_makes_its_channels_statistics_nan(self, run):
        norm = rf.BatchNorm(3)
        run(norm, np.float32([[np.inf, 1, 1], [1, -np.inf, 3]]))
        np.testing.assert_allclose(
            [norm.running_mean, norm.running_var], [[np.nan, np.nan, 0.2], [np.nan, np.nan, 1.1]]
        )

    def test_one_value_a_channel_is_refused_only_in_training(self, run):
        with pytest.raises(ValueError, match="more than one value a channel"):
            run(rf.BatchNorm(3), np.ones((1, 3), np.float32))
        assert run(rf.BatchNorm(3, eps=0.0).eval(), np.ones((1, 3), np.float32)).tolist() == [[1, 1, 1]]

    def test_layers_before_an_empty_result_still_move_their_state(self, run):
        norm, drop, x = rf.BatchNorm(2), rf.Dropout(seed=1), np.float32([[1, 1], [3, 3]] * 20)
        twin = rf.Dropout(seed=1)
        assert run(rf.Sequential(norm, drop, rf.Linear(2, 0)), x).shape == (40, 0)
        np.testing.assert_allclose(norm.running_mean, 0.2)
        twin(x)
        np.testing.assert_array_equal(run(drop, x), twin(x))

    @pytest.mark.parametrize(
        ("layer", "shape"),
        [
            (lambda: rf.LayerNorm(33), (MANY, 33)),
            (lambda: rf.Softmax(1), (MANY, 4, 9)),
            (lambda: rf.BatchNorm(MANY), (9, MANY)),
            (lambda: rf.BatchNorm(MANY), (3, MANY, 8)),
            (lambda: rf.GroupNorm(MANY, 2 * MANY), (2, 2 * MANY, 5)),
            (lambda: rf.InstanceNorm(MANY, track_running_stats=True), (2, MANY, 9)),
            (lambda: rf.Max(1), (MANY, 3, 4)),
        ],
    )
    def test_many_rows_channels_or_groups(self, run, layer, shape):
        model, x = randomised(layer()), np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_allclose(run(model, x), model.reference(x), rtol=1e-5, atol=1e-5)

    def test_misaligned_and_overlapping_arrays(self, xp):
        values = xp.asarray(np.random.default_rng(0).standard_normal(6401, np.float32))
        model, aligned = rf.Sequential(rf.Linear(80, 80), rf.LayerNorm(80)), rf.Linear(80, 80)
        model.children["0"].weight, model.children["0"].bias = values[1:].reshape(80, 80), values[1:81]
        aligned.weight, aligned.bias = values[1:].reshape(80, 80).copy(), values[1:81].copy()
        x, out = values[1:].reshape(80, 80), values[:-1].reshape(80, 80)
        expected = rf.Sequential(aligned, rf.LayerNorm(80))(x.copy())
        assert model(x, out=out) is out
        assert xp.allclose(out, expected, atol=1e-5)

    def test_an_out_that_is_broadcast_is_refused(self, xp):
        out = xp.lib.stride_tricks.as_strided(xp.zeros(3), (2, 3), (0, 8))
        with pytest.raises(ValueError, match="out of ReLU wants a place for each value"):
            rf.ReLU()(xp.ones((2, 3)), out=out)

    @pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
    def test_a_checkpoint_in_another_dtype(self, xp, run, dtype):
        saved, loaded = (randomised(rf.Sequential(rf.Linear(9, 20), rf.BatchNorm(20))).eval() for _ in range(2))
        state = {key: value.astype(dtype) if value.ndim else np.int64(7) for key, value in saved.state_dict().items()}
        saved.load_state_dict({key: np.float32(value) if value.ndim else value for key, value in state.items()})
        loaded.load_state_dict({key: xp.asarray(value) for key, value in state.items()})
        x = np.random.default_rng(0).standard_normal((30, 9), np.float32)
        np.testing.assert_allclose(run(loaded, x), saved.reference(x), rtol=1e-5, atol=1e-5)
        run(loaded.train(), x)
        assert loaded.children["1"].num_batches_tracked == 8
