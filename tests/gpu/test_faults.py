"""After a failure the model is as it was, and still works."""

import copy
import itertools

import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import assert_matches, normal, run
from tests.models import randomised


def stateful():
    layers = rf.BatchNorm(300), rf.Dropout(seed=1), rf.Linear(300, 333), rf.BatchNorm(333), rf.Linear(333, 400)
    return randomised(rf.Sequential(*layers))


def with_allocations(cp, count, action):
    """Whether `action` ends before it needs more than `count` of them."""
    made = itertools.count()

    def allocate(nbytes):
        if next(made) >= count:
            raise cp.cuda.memory.OutOfMemoryError(nbytes, 0)
        return cp.get_default_memory_pool().malloc(nbytes)

    try:
        with cp.cuda.using_allocator(allocate):
            action()
    except MemoryError:
        return False
    return True


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("earlier_calls", [0, 4])
def test_memory_may_run_out_at_any_allocation_of_a_call(cp, earlier_calls):
    x = cp.asarray(normal(2000, 300))
    for count in itertools.count():
        np.random.seed(0)
        model = stateful()
        for _ in range(earlier_calls):
            model(x)
        twin = copy.deepcopy(model)
        if with_allocations(cp, count, lambda model=model: model(x)):
            break
        np.testing.assert_equal(model.state_dict(), twin.state_dict())
        np.testing.assert_array_equal(run(model, x), run(twin, x))
        np.testing.assert_equal(model.state_dict(), twin.state_dict())
    assert count >= 2


def test_a_result_larger_than_any_card(cp):
    model = rf.Sequential(rf.BatchNorm(8), rf.Bias((2**20, 1, 1)))
    before = model.state_dict()
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        model(cp.ones((2**20, 8), np.float32))
    np.testing.assert_equal(model.state_dict(), before)
    assert_matches(model, normal(2, 8))


def test_calls_go_on_when_there_is_no_memory_for_their_graph(cp, monkeypatch):
    from cuda.bindings import driver

    refused = []

    def refuse(*_):
        refused.append(True)
        return driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None

    model, x = stateful(), cp.asarray(normal(2000, 300))
    twin, out = copy.deepcopy(model), cp.empty((2000, 400), np.float32)
    expected = [twin(x).get() for _ in range(6)]
    monkeypatch.setattr(driver, "cuGraphInstantiate", refuse)
    for each in expected:
        np.testing.assert_array_equal(model(x, out=out).get(), each)
    assert refused


def test_a_failed_load_changes_nothing_on_the_device(cp):
    model, x = stateful().eval(), normal(2000, 300)
    before, expected = model.state_dict(), run(model, x)
    state = {key: cp.asarray(value + 1) for key, value in before.items()}
    with pytest.raises(ValueError, match=r"4\.bias wants shape"):
        model.load_state_dict(state | {"4.bias": cp.ones(3)})
    for count in range(len(state)):
        assert not with_allocations(cp, count, lambda: model.load_state_dict(state))
    np.testing.assert_equal(model.state_dict(), before)
    np.testing.assert_array_equal(run(model, x), expected)
