use std::fs;

use super::*;
use crate::workload::{Expected, Generator, Operation, Template};

const CLEAN: &str = r#"version = 1
objectives = ["p99<=20x", "ping:p95<=30 µs"]
preload = [{ text = "warm" }]

[[class]]
name = "ping"
weight = 9
service_time = "2us"
expect = { text = "pong" }
payloads = [{ text = """a
b""" }, { hex = "00 ff", expect = { hex = "0x01" } }]

[[class]]
name = "upload"
payloads = [{ file = "body.bin" }]
"#;

fn read_bytes(contents: impl AsRef<[u8]>) -> Result<Workload, Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("body.bin"), b"\r\n\0").unwrap();
    fs::write(folder.path().join("mine.toml"), contents).unwrap();
    Workload::read(&folder.path().join("mine.toml"))
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, line: usize, words: &str) {
    let error = read_bytes(contents).unwrap_err();
    let message = error.to_string();
    assert!(
        message.contains(&format!("mine.toml:{line}: ")) && message.contains(words),
        "{message}"
    );
    assert!(error.is_bad_input());
}

#[test]
fn every_key_is_read() {
    let workload = read_bytes(CLEAN).unwrap();
    let payload = |bytes: &[u8], reply: Option<&[u8]>| Payload {
        bytes: Template::literal(bytes),
        expected: reply.map(|reply| Expected::Exactly(Template::literal(reply))),
        http: None,
    };
    let payloads = vec![
        payload(b"warm", None),
        payload(b"a\nb", Some(b"pong")),
        payload(b"\0\xff", Some(b"\x01")),
        payload(b"\r\n\0", None),
    ];
    let class = |name: &str, weight, payloads, service_time| Class {
        stretch: Nanos::ZERO,
        name: name.to_owned(),
        weight,
        shape: Shape::OneOf { payloads, popularity: None },
        service_time,
    };
    assert_eq!(workload.name, "mine");
    assert_eq!(workload.protocol, Protocol::Opaque { payloads, preload: 1, keys: 10_000 });
    assert_eq!(workload.classes[0], class("ping", 9.0, 1..3, Some(Nanos(2_000))));
    assert_eq!(workload.classes[1], class("upload", 1.0, 3..4, None));
    assert_eq!(workload.objectives[1].to_string(), "ping:p95<=30us");
}

#[test]
fn files_from_windows_read_as_clean_ones() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_bytes(&windows).unwrap(), read_bytes(CLEAN).unwrap());
    assert_eq!(read_bytes(utf16).unwrap(), read_bytes(CLEAN).unwrap());
    assert_refused(windows.replace("= 9", "= -9"), 7, "a weight is above 0");
}

#[test]
fn each_mistake_is_reported_at_its_line() {
    for (right, wrong, line, words) in [
        ("version = 1", "", 1, "`version = 1`"),
        ("version = 1", "verison = 1", 1, "did you mean `version`?"),
        ("version = 1", "version = 2\nnew = 1", 1, "reads version 1, not 2"),
        ("version = 1", "```toml", 1, "Markdown fence"),
        ("weight = 9", "weight\u{a0}= 9", 7, "no-break space"),
        ("\"2us\"", "“2us”", 8, "curly quotes"),
        ("p99<=20x", "p99<=20", 2, "not an objective"),
        ("ping:p95", "pong:p95", 2, "did you mean `ping`?"),
        ("{ text = \"warm\" }", "\"warm\"", 3, "{ text = \"ping\" }"),
        ("weight", "wieght", 7, "unknown key `wieght`: did you mean `weight`?"),
        ("= 9", "= nan", 7, "a weight is above 0"),
        ("= 9", "= \"9\"", 7, "a number without quotes"),
        ("\"2us\"", "2", 8, "has no unit"),
        ("\"2us\"", "\"0us\"", 8, "above zero"),
        ("{ text = \"pong\" }", "{ txet = \"pong\" }", 9, "did you mean `text`?"),
        ("00 ff", "00 f", 11, "two hexadecimal digits"),
        ("00 ff", "0x1 0x2", 11, "two hexadecimal digits"),
        ("\"upload\"", "\"(all)\"", 14, "cannot name a class"),
        ("\"upload\"", "\"ping\"", 14, "already a class `ping`"),
        ("\"upload\"", "\"\"", 14, "cannot name a class"),
        ("name = \"upload\"", "", 13, "missing key `name`"),
        ("{ file = \"body.bin\" }", "", 14, "at least one of `payloads`"),
        ("body.bin", "absent.bin", 15, "absent.bin: No such file"),
        ("file =", "text = \"\", file =", 15, "exactly one of"),
    ] {
        assert_refused(CLEAN.replace(right, wrong), line, words);
    }
    assert_refused("version = 1", 1, "at least one `[[class]]`");
    assert_refused(b"version = 1\n# \xb5s", 2, "not UTF-8");
}

#[test]
fn the_limits_are_enforced() {
    let class =
        |number| format!("[[class]]\nname = \"c{number}\"\npayloads = [{{ text = \"\" }}]\n");
    let classes = |count| format!("version = 1\n{}", (0..count).map(class).collect::<String>());
    assert_eq!(read_bytes(classes(64)).unwrap().classes.len(), 64);
    assert_refused(classes(65), 3 * 65, "at most 64 classes");
    assert_refused(CLEAN.replace("warm", &"x".repeat((1 << 20) + 1)), 3, "limit of 1 MiB");
    assert_refused(CLEAN.replace("body.bin", "/dev/zero"), 15, "limit of 1 MiB");
}

const STORE: &str = r#"version = 1
arrivals = "bursty:4"
[keys]
count = 500
size = 8
distribution = "zipf"
skew = 1.2
value_size = { uniform = [10, "1KiB"] }
[[class]]
name = "recent"
op = "get"
distribution = "latest"
service_time = "1µs"
[[class]]
name = "write"
op = "put"
value_size = { lognormal = 100, sigma = 1 }
[[class]]
name = "page"
op = "scan"
length = 20
"#;

#[test]
fn keyed_classes_take_what_they_lack_from_the_keys() {
    use crate::workload::{Popularity, Verb};

    let workload = read_bytes(STORE).unwrap();
    let keyed = |verb, keys, amount| Shape::Keyed {
        verb,
        popularity: Popularity::named(keys, 500, 1.2).unwrap(),
        amount,
    };
    let shapes: Vec<_> = workload.classes.iter().map(|class| class.shape.clone()).collect();
    let expected = [
        keyed(Verb::Get, "latest", Amount::uniform(10, 1_024)),
        keyed(Verb::Put, "zipf", Amount::lognormal(100, 1.0)),
        keyed(Verb::Scan, "zipf", Amount::fixed(20)),
    ];
    assert_eq!(shapes, expected);
    assert_eq!(workload.classes[0].service_time, Some(Nanos(1_000)));
    assert_eq!(workload.key_space().unwrap().key_bytes(), Some(8));
    assert_eq!(workload.arrivals.to_string(), "bursty:4");
}

#[test]
fn a_service_time_alone_is_synthetic_work() {
    let workload =
        read_bytes("version = 1\n[[class]]\nname = 'a'\nservice_time = { exponential = '2ms' }")
            .unwrap();
    assert_eq!(workload.protocol, Protocol::Synthetic);
    assert_eq!(workload.classes[0].shape, Shape::Work(Amount::exponential(2_000_000)));
}

#[test]
fn mistakes_in_distributions_are_named() {
    for (right, wrong, line, words) in [
        ("bursty:4", "bursti", 2, "did you mean `bursty`?"),
        ("size = 8", "size = 6", 5, "from 7 to"),
        ("\"zipf\"", "\"zipff\"", 6, "did you mean `zipfian`?"),
        ("uniform", "unifrom", 8, "did you mean `uniform`?"),
        ("[10,", "[2000,", 8, "the least and the most"),
        ("\"get\"", "\"gett\"", 11, "did you mean `get`?"),
        ("\"1µs\"", "{ exponential = \"1us\" }", 13, "one value"),
        (", sigma = 1", "", 17, "needs a `sigma`"),
        ("\"put\"", "\"delete\"", 17, "only a write"),
        ("op = \"scan\"", "service_time = \"1us\"", 19, "of one kind"),
    ] {
        assert_refused(STORE.replace(right, wrong), line, words);
    }
}

#[test]
fn a_key_that_would_have_no_effect_is_refused() {
    assert_refused(STORE.replace("distribution =", "# "), 7, "`skew` is for keys");
    assert_refused(STORE.replace("length = 20", "distribution = 'zipf'"), 21, "draws no key");
}

const WEB: &str = r#"version = 1
[keys]
count = 5
[[class]]
name = "save"
path = "/a b\r\n/é?id={key}#"
headers = { Accept = "text/html" }
body = '{"id":{key}}'
status = [201, 200]
expect = { contains = "id {key}" }
"#;

#[test]
fn a_class_with_a_path_is_an_http_request() {
    let workload = read_bytes(WEB).unwrap();
    let Payload { bytes, expected, http } = &workload.payloads()[0];
    let head = http.as_ref().unwrap();
    assert_eq!((&*head.method, &head.statuses[..]), ("POST", &[200, 201][..]));
    assert_eq!(head.path.as_deref(), Some("/a%20b%0D%0A/%C3%A9?id={key}%23"));
    assert_eq!(head.headers, ["Accept: text/html".parse().unwrap()]);
    assert_eq!(bytes.filled(3), &br#"{"id":3}"#[..]);
    assert_eq!(*expected, Some(Expected::Containing(Template::parse("id {key}"))));
    assert!(workload.objectives.is_empty());
}

#[test]
fn mistakes_in_http_classes_are_named() {
    for (right, wrong, line, words) in [
        ("\"/a b", "\"http://a", 6, "starts with `/`"),
        ("text/html", "a\\r\\nHost: other", 7, "has a line end"),
        ("Accept", "'Accept: a'", 7, "one word"),
        ("Accept", "content-length", 7, "leave out"),
        ("\"text/html\"", "5", 7, "a table of texts"),
        ("status =", "method = 'GET /other'\nstatus =", 9, "one word"),
        ("201", "20", 9, "from 200 to 599"),
        ("count = 5", "size = 20", 3, "no `size`"),
        ("contains", "text = '', contains", 10, "stands alone"),
        ("status =", "op = 'get'\nstatus =", 9, "only one of"),
    ] {
        assert_refused(WEB.replace(right, wrong), line, words);
    }
}

#[test]
fn a_payloads_braces_are_text_unless_the_file_has_keys() {
    let file = "version = 1\npreload = [{ text = 'SET {key} 1' }]\n[[class]]\nname = 'a'\npayloads = [{ text = 'GET {key}' }]\n";
    let sent = |workload: &Workload| {
        let (mut generator, mut sent) =
            (Generator::new(workload, 1, concord_base::Share::WHOLE), Vec::new());
        let mut note = |operation| {
            let Operation::Payload { index, key } = operation else { panic!("{operation:?}") };
            sent.push(
                workload.payloads()[index as usize].bytes.filled(key).escape_ascii().to_string(),
            );
            Ok(())
        };
        generator.preload(None, |request| note(request.operation)).unwrap();
        (0..50).try_for_each(|_| note(generator.next()?.operation)).unwrap();
        Vec::from_iter(std::collections::BTreeSet::from_iter(sent))
    };
    let (plain, keyed) =
        (read_bytes(file).unwrap(), read_bytes(format!("{file}[keys]\ncount = 2")).unwrap());
    assert_eq!(sent(&plain), ["GET {key}", "SET {key} 1"]);
    assert_eq!(sent(&keyed), ["GET 0", "GET 1", "SET 0 1", "SET 1 1"]);
    assert_eq!((plain.notes().count(), keyed.notes().count()), (1, 0));
    assert_refused(format!("{CLEAN}[keys]"), 16, "no effect");
}

#[test]
fn classes_that_differ_only_in_case_get_a_note() {
    let notes: Vec<_> =
        read_bytes(CLEAN.replace("\"upload\"", "\"Ping\"")).unwrap().notes().collect();
    assert_eq!(notes, ["`ping` and `Ping` differ only in letter case, and count as two classes"]);
}

#[test]
fn a_file_of_too_many_values_is_refused_before_it_is_parsed() {
    assert_refused(format!("version = 1\nx = [{}", "1,".repeat(2_000_001)), 2, "too many values");
}
