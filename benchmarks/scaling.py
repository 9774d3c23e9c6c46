"""Times each program on one thread, two, four and so on, beside the speed of a plain copy on as many."""

import plait
from benchmarks.contenders import Plait
from benchmarks.measure import copy_bandwidth, warm_call
from benchmarks.options import chosen_programs, common_parser
from benchmarks.report import duration, table
from benchmarks.workloads import SIZES
from plait.runtime.workers import num_threads


def main() -> None:
    parser = common_parser("benchmarks.scaling", __doc__)
    parser.add_argument("-n", "--elements", type=int, default=SIZES["large"])
    options = parser.parse_args()
    most = num_threads()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})

    rows = [["a copy of 256 MB", *(f"{copy_bandwidth(count) / 1e9:.0f} GB/s" for count in counts), "", ""]]
    for name in chosen_programs(options):
        outcomes = []
        for count in counts:
            plait.set_num_threads(count)
            outcomes.append(outcome := warm_call(Plait(options.strict), name, options.elements))
            if outcome.status != "ok":
                raise SystemExit(f"{name} on {count} threads: {outcome.detail}")
        times = [outcome.seconds for outcome in outcomes]
        gain, speed = times[0] / times[-1], outcome.bytes_moved / times[-1] / 1e9
        rows.append([f"`{name}`", *map(duration, times), f"{gain:.1f}", f"{speed:.0f}"])
    print(table(["threads", *map(str, counts), "gain", "GB/s"], rows))


if __name__ == "__main__":
    main()
