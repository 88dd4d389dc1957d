//! A fast path with a rule of each kind, and scenarios that change it.

use std::sync::LazyLock;

use concord::fast_path::{Call, FastPath, Key, Map, Rule, Verdict};

pub(crate) static FAST_PATH: LazyLock<FastPath> = LazyLock::new(FastPath::new);
static MAP: LazyLock<Map> = LazyLock::new(|| FAST_PATH.map(100).unwrap());

pub(crate) fn set_all() {
    let unknown = Verdict::Answer(b"unknown");
    for (name, rule) in [
        ("port", Rule::always(Verdict::Answer(b"second")).on_port(9001)),
        ("ping", Rule::always(Verdict::Answer(b"pong\n")).when(0, b"ping")),
        ("drop", Rule::always(Verdict::Drop).when(2, b"-drop")),
        ("reset", Rule::always(Verdict::Reset).when(0, b"reset")),
        ("rest", Rule::look_up(&MAP, Key::Rest { offset: 5 }, unknown).when(0, b"rest ")),
        (
            "fixed",
            Rule::look_up(&MAP, Key::Fixed { offset: 6, len: 3 }, unknown).when(0, b"fixed "),
        ),
        (
            "until",
            Rule::look_up(&MAP, Key::Until { offset: 6, delimiter: b';' }, unknown)
                .when(0, b"until "),
        ),
        ("upper", Rule::call(upper).when(0, b"upper ")),
        ("fill", Rule::look_up(&MAP, Key::Rest { offset: 0 }, Verdict::Pass).when(0, b"fill ")),
    ] {
        FAST_PATH.set(name, rule).unwrap();
    }
    // Each answer is as long as its key says.
    for key in ["0", "001", "101", "1440", "1441", &format!("{:062}", 62), &format!("{:063}", 63)] {
        let answer: Vec<u8> = (b'a'..=b'z').cycle().take(key.parse().unwrap()).collect();
        MAP.insert(key.as_bytes(), Verdict::Answer(&answer)).unwrap();
    }
}

fn upper(call: Call<'_>) -> Verdict<'_> {
    let answer = &mut call.room[..call.request.len()];
    answer.copy_from_slice(call.request);
    answer.make_ascii_uppercase();
    Verdict::Answer(answer)
}

pub(crate) fn run(scenario: &str, number: u64) -> Option<u64> {
    let text = number.to_string();
    match scenario {
        "replace-ping" => FAST_PATH
            .set("ping", Rule::always(Verdict::Answer(text.as_bytes())).when(0, b"ping"))
            .ok()
            .map(|()| number),
        "remove-port" => Some(FAST_PATH.remove("port").into()),
        "linger" => Some(fork_until_input_ends()),
        "key-hits" => MAP.hits(text.as_bytes()),
        _ => None,
    }
}

fn fork_until_input_ends() -> u64 {
    // SAFETY: the child makes only system calls, with a buffer of its own.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
        child as u64
    }
}
