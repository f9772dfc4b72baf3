// The two passes of a softmax. MAXIMUM finds a row's largest element, in Total.x. POWERS sums
// exp(x - largest), in two parts: Total.x for the elements that equal the largest, and Total.y for
// all the others.

alias Total = vec2<f32>;
const MAXIMUM = 0u;
const POWERS = 1u;
const PASSES = 2u;

fn empty_total(pass_number: u32) -> Total {
    return Total(select(0.0, -3.4028234e38f, pass_number == MAXIMUM), 0.0);
}

fn term_of(pass_number: u32, x: f32, largest: f32) -> Total {
    if pass_number == MAXIMUM {
        return Total(x, 0.0);
    }
    // The largest elements each add exactly 1. They are summed separately, because adding tiny
    // terms to 1 would round those terms away.
    let shifted = x - largest;
    return select(Total(0.0, exp_value(shifted)), Total(1.0, 0.0), is_zero(shifted));
}

fn combine(pass_number: u32, a: Total, b: Total) -> Total {
    // This max may drop a NaN. The NaN still reaches every result through the sum of the second
    // pass.
    return select(a + b, Total(max(a.x, b.x), 0.0), pass_number == MAXIMUM);
}

$ if SUBGROUPS
fn combine_subgroup(pass_number: u32, total: Total) -> Total {
    if pass_number == MAXIMUM {
        return Total(subgroupMax(total.x), 0.0);
    }
    return subgroupAdd(total);
}
$ endif
