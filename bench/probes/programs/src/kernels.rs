//! Tight loops in C, from `kernels/`.

use concord_probe_benchmark::{Job, input};

macro_rules! kernels {
    ($($feature:literal => $name:ident,)*) => {$(
        #[cfg(feature = $feature)]
        pub(crate) fn $name() -> Job {
            unsafe extern "C" {
                fn $name(bytes: *const u8, len: usize) -> u64;
            }
            let text = input::prose(256 << 10);
            // SAFETY: a kernel only reads the bytes that it is given.
            Box::new(move |output| output.add(&unsafe { $name(text.as_ptr(), text.len()) }.to_le_bytes()))
        }
    )*};
}

kernels! {
    "histogram" => histogram,
    "matrix-product" => matrix_product,
    "k-means" => k_means,
    "byte-scan" => byte_scan,
    "pointer-chase" => pointer_chase,
    "recursion" => recursion,
}
