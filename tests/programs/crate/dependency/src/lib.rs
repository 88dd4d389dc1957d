#![cfg_attr(panic = "abort", no_builtins)]

unsafe extern "C" {
    pub safe fn loop_in_c(count: i64) -> i64;
}

#[inline(never)]
pub fn loop_in_dependency(count: i64) -> i64 {
    let (mut sum, mut next) = (0, 0_i64);
    while std::hint::black_box(next) < count {
        (sum, next) = (next.wrapping_add(sum), next.wrapping_add(1));
    }
    sum
}
