use std::hint::black_box;

#[inline(never)]
fn loop_in_main(mut count: i64) -> i64 {
    while black_box(count) > 3 {
        count -= 1;
    }
    count
}

fn results() -> [i64; 3] {
    let count = black_box(macros::loop_in_macro!(100));
    [loop_in_main(count), dependency::loop_in_dependency(count), dependency::loop_in_c(count)]
}

#[allow(unexpected_cfgs)]
fn main() {
    println!("{:?} {}", results(), cfg!(from_user));
}

#[test]
fn results_are_right() {
    assert_eq!(results(), [3, 4950, 100]);
}
