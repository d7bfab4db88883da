from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from controlbo.threads import one_thread

FREE, LIMITED = ({2}, 2), ({1}, 1)


def limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}, torch.get_num_threads()


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    limit = in_a_new_thread(lambda: threadpool_limits(2, user_api="blas"))  # a live one would keep others from it
    yield
    in_a_new_thread(limit.restore_original_limits)
    torch.set_num_threads(before)


class Fit:
    """A thread of its own that is inside `one_thread` until it is ended."""

    def __init__(self, cleanup):
        self._thread, self._inside = cleanup.enter_context(ThreadPoolExecutor(1)), ExitStack()
        cleanup.callback(self.end)
        self._thread.submit(self._inside.enter_context, one_thread()).result()

    def end(self):
        self._thread.submit(self._inside.close).result()

    def limits(self):
        return self._thread.submit(limits).result()


@pytest.mark.parametrize("order", [1, -1], ids=["first in, first out", "first in, last out"])
def test_overlapping_fits_keep_the_limit_until_the_last_ends(order):
    with ExitStack() as cleanup:
        early, late = [Fit(cleanup), Fit(cleanup)][::order]
        early.end()
        assert late.limits() == LIMITED
        late.end()
        assert [early.limits(), late.limits(), limits(), in_a_new_thread(limits)] == [FREE] * 4


def test_a_fit_that_fails_inside_another_leaves_the_outer_limit():
    with one_thread():
        with pytest.raises(ZeroDivisionError), one_thread(3):
            assert limits() == ({1}, 3)
            raise ZeroDivisionError
        assert limits() == LIMITED
    assert limits() == FREE
