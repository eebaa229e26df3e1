import threading
import time
import weakref

import numpy as np
import pytest

from opwire_ops.kernels import threads


def test_a_busy_helper_keeps_no_finished_work_alive(thread_count):
    thread_count(2)
    both_busy, gate = threading.Barrier(3), threading.Event()
    other = threading.Thread(target=threads.in_steps, args=(2, 1, lambda *_: (both_busy.wait(60), gate.wait(60))))
    other.start()
    both_busy.wait(60)
    try:
        array = np.zeros(4)
        alive = weakref.ref(array)
        threads.in_steps(4, 1, lambda first, end, array=array: array[first:end].fill(1))
        assert array.tolist() == [1, 1, 1, 1]
        del array
        assert alive() is None
    finally:
        gate.set()
        other.join()


def test_a_helpers_error_reaches_the_caller_and_keeps_no_array_alive(thread_count):
    thread_count(2)
    both_busy, array = threading.Barrier(2), np.zeros(4)
    alive = weakref.ref(array)

    def work(first, end, array=array):
        both_busy.wait(60)
        if threading.current_thread().name == "opwire-kernel":
            raise KeyError(first)

    with pytest.raises(KeyError):
        threads.in_steps(2, 1, work)
    del array, work
    assert alive() is None


def test_a_helper_that_pauses_on_taking_the_last_range_still_does_it():
    done, taken = [], threading.Event()
    call = threads._Batch(1, 1, lambda first, end: done.append((first, end)))

    def pause(first):  # as under a debugger or a tracer, which can switch threads between any two lines
        taken.set()
        time.sleep(0.1)
        return first

    call._firsts = map(pause, call._firsts)
    helper = threading.Thread(target=call.help)
    helper.start()
    taken.wait(60)
    call.lead()
    assert done == [(0, 1)]
