"""The Numba backend: serial loops that release the GIL, run over ranges by a thread pool of our own.

Numba's `parallel=True` is not used, because it can abort when called from several threads or after a fork.
Wherever the order of a sum could differ, work is split by the shapes alone, never by the thread count.
"""
