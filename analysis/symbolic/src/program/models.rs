//! Which function is followed in place of which.

use concord_analysis_interface::demangle;
use rustc_hash::FxHashMap;

use super::{Function, Program};

const MODEL_PREFIX: &str = "concord_model_";
/// Any eBPF helper is also called this, followed by its number.
const HELPER_PREFIX: &str = "bpf_helper_";
/// As libbpf declares them, helpers are called at their numbers. All are below this.
const HELPER_NUMBERS: u64 = 4096;

/// The helpers that `bpf_helpers.c` models, with their numbers in `linux/bpf.h`.
const HELPERS: [(u64, &str); 37] = [
    (1, "bpf_map_lookup_elem"),
    (2, "bpf_map_update_elem"),
    (3, "bpf_map_delete_elem"),
    (4, "bpf_probe_read"),
    (5, "bpf_ktime_get_ns"),
    (6, "bpf_trace_printk"),
    (7, "bpf_get_prandom_u32"),
    (8, "bpf_get_smp_processor_id"),
    (12, "bpf_tail_call"),
    (14, "bpf_get_current_pid_tgid"),
    (15, "bpf_get_current_uid_gid"),
    (16, "bpf_get_current_comm"),
    (23, "bpf_redirect"),
    (25, "bpf_perf_event_output"),
    (26, "bpf_skb_load_bytes"),
    (28, "bpf_csum_diff"),
    (44, "bpf_xdp_adjust_head"),
    (51, "bpf_redirect_map"),
    (54, "bpf_xdp_adjust_meta"),
    (65, "bpf_xdp_adjust_tail"),
    (69, "bpf_fib_lookup"),
    (87, "bpf_map_push_elem"),
    (88, "bpf_map_pop_elem"),
    (89, "bpf_map_peek_elem"),
    (93, "bpf_spin_lock"),
    (94, "bpf_spin_unlock"),
    (112, "bpf_probe_read_user"),
    (113, "bpf_probe_read_kernel"),
    (118, "bpf_jiffies64"),
    (125, "bpf_ktime_get_boot_ns"),
    (130, "bpf_ringbuf_output"),
    (131, "bpf_ringbuf_reserve"),
    (132, "bpf_ringbuf_submit"),
    (133, "bpf_ringbuf_discard"),
    (160, "bpf_ktime_get_coarse_ns"),
    (188, "bpf_xdp_get_buff_len"),
    (189, "bpf_xdp_load_bytes"),
];

/// The allocators of C++ and Rust, each with the function of the C library whose model it shares.
const ALLOCATORS: [(&str, &str); 9] = [
    ("operator new", "malloc"),
    ("operator new[]", "malloc"),
    ("operator delete", "free"),
    ("operator delete[]", "free"),
    ("__rust_alloc", "malloc"),
    ("__rust_alloc_zeroed", "calloc"),
    ("__rust_realloc", "realloc"),
    ("__rust_dealloc", "free"),
    ("__rust_no_alloc_shim_is_unstable_v2", "nothing"),
];

/// The name of the eBPF helper that a call of this address means, if any.
pub(super) fn helper_at(address: u64) -> Option<String> {
    let known = HELPERS.iter().find(|helper| helper.0 == address);
    let numbered = || (1..HELPER_NUMBERS).contains(&address).then(|| numbered_helper(address));
    known.map(|helper| helper.1.to_owned()).or_else(numbered)
}

fn numbered_helper(number: u64) -> String {
    format!("{HELPER_PREFIX}{number}")
}

/// The name of the C library's function that does the work of this allocator.
pub(super) fn allocator(symbol: &str) -> Option<&'static str> {
    let name = demangle(symbol);
    let name = name.strip_prefix("__rustc::").unwrap_or(&name);
    ALLOCATORS.iter().find(|allocator| allocator.0 == name).map(|allocator| allocator.1)
}

/// For the address of each function with a contract, the address of its model.
pub(super) fn find(program: &Program) -> FxHashMap<u64, u64> {
    let model = |function: &Function| {
        Some((function.symbol.strip_prefix(MODEL_PREFIX)?.to_owned(), function.range.start))
    };
    let by_name = FxHashMap::from_iter(program.functions.iter().filter_map(model));
    let of_function = |(address, symbol, is_own): (u64, &str, bool)| {
        let model = by_name.get(symbol).or_else(|| by_name.get(allocator(symbol)?))?;
        // The user's own allocator is analysed like any other code. An eBPF helper that is defined
        // is only a mock.
        let is_mock = HELPERS.iter().any(|helper| helper.1 == symbol);
        (!is_own || is_mock || !program.is_stand_in(*model)).then_some((address, *model))
    };
    let of_helper = |number| {
        let model = by_name.get(&numbered_helper(number));
        Some((number, *model.or_else(|| by_name.get(&helper_at(number)?))?))
    };
    let helpers = (1..HELPER_NUMBERS).filter_map(of_helper);
    program.symbols().filter_map(of_function).chain(helpers).collect()
}
