// The last pass of a kernel that rewrites each element of a row. The kernel defines `Summary`, what
// the earlier passes found, and `result_of` an element.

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
