{# Kernels that fold rows: `lanes` invocations share a row, and one needs no barrier. #}
$ include "bindings.wgsl"
$ include "fused.wgsl"

// The elements of a row that one invocation takes: every `lanes`-th from `first`, up to `end`.
struct Share {
    first: u32,
    end: u32,
    invocation: u32,
}

$ macro fold(name, state, start, combine, term)
$   if lanes > 1
var<workgroup> {{ name }}_of_lane: array<{{ state }}, {{ invocations }}>;

$   endif
fn {{ name }}(share: Share, known: f32) -> {{ state }} {
    var whole = {{ start }};
    // In blocks, so that rounding errors grow with the root of the length at most.
    for (var block = share.first; block < share.end; block += {{ 64 * lanes }}u) {
        let end = min(block + {{ 64 * lanes }}u, share.end);
        var part = {{ start }};
        for (var i = block; i < end; i += {{ lanes }}u) {
            let x = prologue(i);
            part = {{ combine }}(part, {{ term }});
        }
        whole = {{ combine }}(whole, part);
    }
$   if lanes > 1
    let own = share.invocation;
    {{ name }}_of_lane[own] = whole;
    workgroupBarrier();
$     for gap in (128, 64, 32, 16, 8, 4, 2, 1) if gap < lanes
    if own % {{ lanes }}u < {{ gap }}u {
        {{ name }}_of_lane[own] = {{ combine }}({{ name }}_of_lane[own], {{ name }}_of_lane[own + {{ gap }}u]);
    }
    workgroupBarrier();
$     endfor
    whole = {{ name }}_of_lane[own - own % {{ lanes }}u];
$   endif
    return whole;
}
$ endmacro

$ if job not in ("reduce", "cumsum")
fn add_pairs(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    return a + b;
}

$ endif
$ if job == "reduce"
{{ fold("folded", type, identity, combine, "x") }}
$ elif job in ("softmax", "log_softmax")
{# The plain max drops NaN, which reaches every result through the sum anyway. #}
{{ fold("largest", "f32", "-3.4028234e38f", "max", "x") }}
{{ fold("sum_of_powers", "vec2<f32>", "vec2<f32>()", "add_pairs", "power_of(x - known)") }}
// The largest elements give exactly 1 and are summed apart, so that they do not drown the rest.
fn power_of(shifted: f32) -> vec2<f32> {
    return select(vec2(0.0, exp_value(shifted)), vec2(1.0, 0.0), is_zero(shifted));
}
$ elif job == "standardize"
{{ fold("row_sum", "f32", "0.0f", "add_float", "x") }}
{{ fold("moments", "vec2<f32>", "vec2<f32>()", "add_pairs", "vec2(x - known, (x - known) * (x - known))") }}
$ endif

@compute @workgroup_size({{ invocations }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let output = (params.first_group + group.x) * {{ invocations // lanes }}u + invocation / {{ lanes }}u;
    let lane = invocation % {{ lanes }}u;
    let row_start = output % params.rows * params.length;
    let skipped = output / params.rows * params.span;
    // Invocations past the last row get an empty share, as they must still reach the barriers.
    let end = row_start + min(skipped + params.span, params.length);
    let share = Share(row_start + skipped + lane, select(0u, end, output < params.outputs), invocation);
$ if job == "reduce"
    let result = folded(share, 0.0);
    if (lane == 0u) & (output < params.outputs) {
        epilogue(output, result);
    }
$ elif job == "cumsum"
    var sum = {{ type }}();
    for (var i = share.first; i < share.end; i++) {
        sum = {{ combine }}(sum, prologue(i));
        epilogue(i, sum);
    }
$ elif job == "standardize"
    let count = f32(params.length);
    let rough_mean = {{ "row_sum(share, 0.0) / count" if centred else "0.0" }};
    let about_rough = moments(share, rough_mean) / count;
    // What rounding left of the mean; it matters where the mean dwarfs the spread.
    let drift = {{ "about_rough.x" if centred else "0.0" }};
    let scale = 1.0 / sqrt(keep_nan(about_rough.y, max(about_rough.y - drift * drift, 0.0)) + params.eps);
    for (var i = share.first; i < share.end; i += {{ lanes }}u) {
        let deviation = prologue(i) - rough_mean;
        epilogue(i, (keep_nan(deviation, fenced(deviation)) - drift) * scale);
    }
$ else
    let top = largest(share, 0.0);
    let powers = sum_of_powers(share, top);
    // Only a row of nothing but -inf sums to zero, and it has no softmax.
    let total = select(powers.x + powers.y, not_a_number(), is_zero(powers.x + powers.y));
$   if job == "log_softmax"
    let correction = select(log_value(total), log_one_plus(powers.y), is_finite(total) & (total < 2.0));
$   else
    let correction = 1.0 / total;
$   endif
    for (var i = share.first; i < share.end; i += {{ lanes }}u) {
        let shifted = fenced(prologue(i) - top);
        epilogue(i, {{ "shifted - correction" if job == "log_softmax" else "exp_value(shifted) * correction" }});
    }
$ endif
}
