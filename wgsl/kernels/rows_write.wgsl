// The last pass of a kernel that outputs a whole row, such as softmax. The including file defines
// `Summary`, which holds the results of the earlier passes, and `result_of(x, summary)`, which
// computes one output element.

fn results_of(run: Run, row: Summary) -> Run {
$ if WIDTH == 4
    return Run(result_of(run.x, row), result_of(run.y, row), result_of(run.z, row), result_of(run.w, row));
$ else
    return result_of(run, row);
$ endif
}

fn write_row(part: RowPart, row: Summary) {
$ for slot in range(HELD)
    if part.first + {{ slot }}u * part.stride < part.end {
        epilogue(part.first + {{ slot }}u * part.stride, results_of(held[{{ slot }}], row));
    }
$ endfor
$ if STREAMS
    for (var i = part.first + HELD * part.stride; i < part.end; i += part.stride) {
        epilogue(i, results_of(prologue(i), row));
    }
$ endif
}
