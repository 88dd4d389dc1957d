#[inline(never)]
fn loop_in_build_script() {
    while std::hint::black_box(false) {}
}

fn main() {
    loop_in_build_script();
    cc::Build::new().file("src/loop.c").compile("loop");
}
