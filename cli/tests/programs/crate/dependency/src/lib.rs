unsafe extern "C" {
    pub safe fn loop_in_c(count: i64) -> i64;
}

#[inline(never)]
pub fn loop_in_dependency(count: i64) -> i64 {
    (0..count).map(std::hint::black_box).sum()
}
