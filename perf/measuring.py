'''How a benchmark is written and timed.

    @cases(op=["gelu", "silu"], who=["ours", "torch"])
    def test_cpu_example(measure, normal, op, who):
        """The title of this group's table on the machine's page."""
        measure(forward(who, op, normal(2**20)))

The function names a group, `cpu_example`. Each `who` is a contender, and the other parameters, one word each, name the
case in which the contenders are compared. The group gets its table unasked; a line in `scripts/pages/perf_targets.py`
gives it a row in the summary, and a goal that `scripts/performance_page.py --targets` prints:

    Target("Example against PyTorch eager", "cpu_example", goal=2)
'''

import inspect
import itertools
import math
import statistics
import time
import timeit
import tracemalloc
from types import SimpleNamespace

import numba
import pytest

THREADS = numba.config.NUMBA_NUM_THREADS  # for every contender
WARM_UP_SECONDS = 0.02
GPU_ROUNDS = 7
GPU_CALLS_PER_ROUND = 5
HEAD_START_CYCLES = 30_000_000  # about 15 ms


def cases(keep=lambda case: True, **parameters):
    """Parametrise a benchmark with every combination that `keep` accepts. Put `who` last, so rivals run in turn."""
    rows = itertools.product(*parameters.values())
    kept = [row for row in rows if keep(SimpleNamespace(**dict(zip(parameters, row, strict=True))))]
    return pytest.mark.parametrize(list(parameters), kept)


class Measure:
    """Times one contender in one case. Each way of timing returns the median, in seconds."""

    def __init__(self, request):
        parameters = dict(request.node.callspec.params) if hasattr(request.node, "callspec") else {}
        self._request = request
        self._notes = {}
        self._labels = {
            "title": inspect.getdoc(request.function).splitlines()[0],
            "who": parameters.pop("who", "ours"),
            "case": " ".join(map(_word, parameters.values())),
            "notes": self._notes,
        }

    def __call__(self, call, *, rounds=None, setup=None):
        """Wall time. Give `rounds` for a slow call, or with a `setup` to run untimed before each call."""
        call()
        if self._request.config.option.precompile:
            return math.nan
        _let_threads_settle()
        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm and (setup or not rounds):
            if setup:
                setup()
            call()
        benchmark = self._benchmark()
        if rounds:
            benchmark.pedantic(call, setup=setup, rounds=rounds)
        else:
            benchmark(call)
        return _median(benchmark)

    def in_turn(self, ours, *, rival, who, rounds):
        """Alternate two calls, for a difference that is smaller than the machine's drift from one test to the next."""
        times = []

        def time_rival():
            start = time.perf_counter()
            rival()
            times.append(time.perf_counter() - start)

        self(ours, rounds=rounds, setup=time_rival)
        self._notes[who] = statistics.median(times[-rounds:] or [math.nan])

    def against_one_thread(self, call, *, bursts=6, seconds=0.15):
        """Mean times, with all of Numba's threads and with one, in alternation. A median would hide the stalls."""
        means = {THREADS: [], 1: []}
        call()
        for threads in list(means) * (0 if self._request.config.option.precompile else bursts):
            numba.set_num_threads(threads)
            call()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                call()
                calls += 1
            means[threads].append(elapsed / calls)
        numba.set_num_threads(THREADS)
        self._notes["one thread"] = statistics.fmean(means[1] or [math.nan])
        self.reported(lambda: statistics.fmean(means[THREADS]), rounds=1)

    def in_bursts(self, ours, *, rival, who, calls=200, rounds=41):
        """Alternate bursts of two calls that are too short to time one by one."""
        theirs = []

        def burst(call):
            return timeit.timeit(call, number=calls) / calls

        ours(), rival()
        self.reported(lambda: theirs.append(burst(rival)) or burst(ours), rounds=rounds)
        self._notes[who] = statistics.median(theirs or [math.nan])

    def reported(self, run, *, rounds):
        """The seconds that `run` itself returns, for time that passes on a device or in another process."""
        if self._request.config.option.precompile:
            return math.nan
        readings = []
        benchmark = self._benchmark(timer=lambda: sum(readings))
        benchmark.pedantic(lambda: readings.append(run()), rounds=rounds)
        return _median(benchmark)

    def on_gpu(self, call, *, head_start=False, rounds=GPU_ROUNDS):
        """Time between two CUDA events. That is the device's, unless the host is slower and has no `head_start`."""
        import torch

        def run():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            if head_start:
                torch.cuda._sleep(HEAD_START_CYCLES)
            call()
            call()  # the host is now ahead of the device, which will not wait for a launch
            start.record()
            for _ in range(GPU_CALLS_PER_ROUND):
                call()
            end.record()
            end.synchronize()
            return start.elapsed_time(end) / 1000 / GPU_CALLS_PER_ROUND

        run()
        return self.reported(run, rounds=rounds)

    def note(self, name, unit, value):
        """Keep a figure that is not a time with this case. A target finds it as "name (unit)"."""
        self._notes[f"{name} ({unit})"] = value

    def memory(self, call, x):
        """Note the peak that `call` allocates beyond its results, as a share of its input `x`."""
        call()  # compiling allocates too
        peak, results = _gpu_peak(call) if getattr(x, "is_cuda", False) else _host_peak(call)
        needed = sum(result.nbytes for result in (results if isinstance(results, tuple) else [results]))
        assert peak >= needed, "the meter did not even see the results, so it proves nothing"
        self.note("extra memory", "%", 100 * (peak - needed) / x.nbytes)

    def _benchmark(self, **options):
        group = self._request.function.__name__.removeprefix("test_")
        self._request.applymarker(pytest.mark.benchmark(group=group, **options))
        benchmark = self._request.getfixturevalue("benchmark")
        benchmark.extra_info.update(self._labels)
        return benchmark


def _word(value):
    large_power_of_two = isinstance(value, int) and value >= 2**16 and value.bit_count() == 1
    return f"2^{value.bit_length() - 1}" if large_power_of_two else str(value)


def _median(benchmark):
    return benchmark.stats["median"] if benchmark.enabled else math.nan


def _let_threads_settle(nap=0.015, most_naps=60):
    """Wait until the last contender's workers stop spinning, as they would slow the next one's down."""
    for _ in range(most_naps):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 4:
            return


def _host_peak(call):
    tracemalloc.start()  # sees what NumPy and Numba allocate
    try:
        results = call()
        return tracemalloc.get_traced_memory()[1], results
    finally:
        tracemalloc.stop()


def _gpu_peak(call):
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    results = call()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before, results
