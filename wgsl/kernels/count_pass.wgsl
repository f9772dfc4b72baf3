// Increments a counter, as the last dispatch of each compute pass. If the watchdog kills a pass,
// the count comes out too low. See gpuact/_runtime/pass_counter.py.

@group(0) @binding(0) var<storage, read_write> passes: u32;

@compute @workgroup_size(1)
fn main() {
    passes += 1u;
}
