//! `--password-file`.

use super::{Client, leveldb};
use crate::run::output_beside_others;
use crate::running::Running;

#[test]
fn each_connection_must_give_the_password_and_no_other_way_in_is_left_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}sesame\r\n").unwrap();
    let guarded = || {
        let mut command = leveldb();
        command.arg("--password-file").arg(file.path());
        command
    };
    let server = Running::start(&mut guarded(), "");
    for script in [
        &[
            ("set a 1", "-NOAUTH"),
            ("auth sesam", "-WRONGPASS"),
            ("info", "-NOAUTH"),
            ("auth sesame", "+OK"),
            ("get a", "$-1"),
        ][..],
        &[
            ("ping", "-NOAUTH"),
            ("auth root sesame", "-WRONGPASS"),
            ("auth default sesame", "+OK"),
            ("ping", "+PONG"),
        ],
        &[
            ("hello 3", "-NOAUTH"),
            ("hello 3 auth default no", "-WRONGPASS"),
            ("hello 3 auth default sesame", "%"),
            ("get a", "_"),
        ],
        &[("keys *", "-NOAUTH"), ("quit", "+OK")],
    ] {
        let mut client = Client::new(server.tcp());
        for (line, start) in script {
            let reply = client.call(line).0;
            assert!(reply.starts_with(start), "{line}: {reply}");
        }
    }
    for flag in ["--tcp=0", "--udp=0", "--hot-keys=1"] {
        assert_eq!(output_beside_others(guarded().arg(flag)).status.code(), Some(2), "{flag}");
    }
    std::fs::write(&file, "\n").unwrap();
    assert!(output_beside_others(&mut guarded()).stderr.contains("it is empty"));
}
