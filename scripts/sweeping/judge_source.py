"""Turns an op's reference and the contract into one CUDA kernel, by running them on numbers that write C++."""

from string import Template

from numba_act.testing._contract import Contract

from .listing import Listing

KERNEL = Template(r"""
typedef unsigned long long u64;

// CuPy compiles with flush-to-zero for float32, so subnormals are widened by hand.
__device__ inline double widen(unsigned bits) {
    const unsigned size = bits & 0x7fffffffu;
    const double wide = size < 0x800000u ? size * 1.401298464324817e-45 : (double)__uint_as_float(size);
    return __longlong_as_double(__double_as_longlong(wide) | (long long)((u64)(bits >> 31) << 63));
}

__device__ inline double binade(double x) {
    return __longlong_as_double(__double_as_longlong(x) & 0x7ff0000000000000LL);
}

__device__ inline bool has_sign(double x) { return __double_as_longlong(x) < 0; }

struct Tally {
    u64 worst = 0;  // the error above the inverted input, so that one maximum finds both, and ties go to the first
    unsigned wrong_specials = 0, out_of_range = 0;

    __device__ void add(unsigned input, double error, bool wrong_special, bool outside) {
        worst = max(worst, (u64)__float_as_uint(__double2float_ru(fabs(error))) << 32 | (u64)~input);
        wrong_specials += wrong_special;
        out_of_range += outside;
    }

    __device__ void publish(u64* total) {
        for (int lane = 16; lane; lane /= 2) worst = max(worst, __shfl_xor_sync(0xffffffffu, worst, lane));
        if (threadIdx.x % 32 == 0) atomicMax(total, worst);
        if (wrong_specials) atomicAdd(total + 1, (u64)wrong_specials);
        if (out_of_range) atomicAdd(total + 2, (u64)out_of_range);
    }
};

extern "C" __global__ void __launch_bounds__($threads)
judge(const unsigned* inputs, const unsigned* results, long long pitch, long long count, u64* totals) {
    Tally tallies[$columns];
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        $body
    }
    #pragma unroll
    for (int column = 0; column < $columns; column++) tallies[column].publish(totals + 3 * column);
}
""")
THREADS = 256


class CudaListing(Listing):
    """C++."""

    LINE = "const auto {} = {};"
    PATTERNS = Listing.PATTERNS | {"and": "{0} && {1}", "or": "{0} || {1}", "not": "!{0}", "where": "{0} ? {1} : {2}"}
    # NVRTC has no NAN or INFINITY.
    NAN, INFINITY = (f"__longlong_as_double({bits})" for bits in ("0x7ff8000000000000LL", "0x7ff0000000000000LL"))


def kernel_source(contract: Contract, precisions: list[str]) -> str:
    """A kernel that computes the reference once, and judges a row of results for each entry of `precisions`."""
    listing = CudaListing()
    m = listing.arithmetic()
    x = listing.assign("widen(inputs[i])")
    exact = contract.exact(m, x)
    for column, precision in enumerate(precisions):
        result = listing.assign(f"widen(results[{column} * pitch + i])")
        verdict = contract.judge(m, x, exact, result, precision)
        listing.lines.append(f"tallies[{column}].add(inputs[i], {', '.join(map(listing.spell, verdict))});")
    return KERNEL.substitute(threads=THREADS, columns=len(precisions), body="\n        ".join(listing.lines))
