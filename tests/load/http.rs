//! Runs over HTTP.

use std::collections::BTreeSet;
use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::json;

use crate::mock_http::{HttpMock, Response, status};
use crate::network::{LOAD, counts};
use crate::{Folder, assert_has, concord};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_url_alone_is_asked_for_and_its_status_decides_the_ending,
        a_class_decides_every_part_of_its_request,
        a_body_can_be_given_without_a_file,
        every_way_of_ending_a_body_or_a_connection_is_understood,
        only_an_idempotent_request_is_repeated_after_a_silent_close,
        a_wrong_body_or_protocol_ends_the_run,
        a_request_that_asks_for_a_close_is_the_last_of_its_connection,
        a_run_that_keeps_going_fails_if_nothing_is_completed,
        a_hung_connection_is_replaced_in_a_run_that_keeps_going,
        mistakes_with_http_are_explained,
    ]
}

fn a_url_alone_is_asked_for_and_its_status_decides_the_ending() {
    let mock = HttpMock::start(|number, _| status([200, 302, 429, 503, 404][number % 5], "words"));
    let url = mock.url.replace("//", "//me:secret@");
    let printed = concord(&format!("{LOAD} {url}/a/{{key}}?b=c -H X-Run:+7 --threads 2"), 1);
    assert_eq!(counts(&printed.json()), [200, 80, 80, 40, 0]);
    assert_has(&printed.stderr, &["40 of 200 requests failed", "status 404, \"words\""]);
    assert!(!printed.stdout.contains("secret"));
    let report = printed.json();
    assert!(
        report["latency_us"]["p50"].is_null() && report["completed_latency_us"]["max"].is_number()
    );
    assert_eq!(
        report["client_check"]["statuses"],
        json!({"200": 40, "302": 40, "404": 40, "429": 40, "503": 40})
    );
    let (requests, host) = (mock.requests(), mock.url.replace("http://", "Host: "));
    assert_has(
        &requests[0],
        &["GET /a/", "?b=c HTTP/1.1\r\n", &host, "X-Run: 7\r\n", "Basic bWU6c2VjcmV0\r\n"],
    );
    assert!(BTreeSet::from_iter(requests).len() > 150);
}

fn a_body_can_be_given_without_a_file() {
    let mock = HttpMock::start(|_, _| status(503, ""));
    let printed = concord(&format!("{LOAD} {} -X patch --body id={{key}} -c 2", mock.url), 1);
    assert_has(&printed.stderr, &["no request was completed"]);
    assert_has(&mock.requests()[0], &["PATCH / HTTP/1.1", "\r\n\r\nid="]);
}

const SAVES: &str = r#"version = 1
[keys]
count = 11
[[class]]
name = "save"
method = "put"
path = "/a b/{key}"
headers = { host = "example.test", X-Key = "k{key}" }
body = '{"id":{key}}'
status = 429
expect = { contains = ":{key}}" }
"#;

fn a_class_decides_every_part_of_its_request() {
    let mock =
        HttpMock::start(|_, request| status(429, &format!("{}{request}", "-".repeat(1_000))));
    let folder = Folder::new();
    folder.write("saves.toml", SAVES);
    let load =
        format!("{LOAD} {}/v1/ --workload saves.toml -H x-key:other -H User-Agent:test", mock.url);
    assert_eq!(counts(&folder.run(&load, 0).json()), [200, 200, 0, 0, 0]);
    let expected = (0..11).map(|key| {
        let body = format!("{{\"id\":{key}}}");
        let headers = format!(
            "User-Agent: test\r\nhost: example.test\r\nX-Key: k{key}\r\nContent-Length: {}",
            body.len()
        );
        format!("PUT /v1/a%20b/{key} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
    });
    assert_eq!(BTreeSet::from_iter(mock.requests()), expected.collect());
}

fn every_way_of_ending_a_body_or_a_connection_is_understood() {
    let responses = [
        ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", false),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
            false,
        ),
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.0 200 OK\r\n\r\nok", true),
    ];
    let folder = Folder::new();
    folder.write(
        "ok.toml",
        "version = 1\n[[class]]\nname = 'a'\npath = '/'\nbody = 'x'\nexpect = { text = 'ok' }",
    );
    for flags in ["", "--connections 1", "--connections 3 --pipeline 8 --arrivals bursty:5"] {
        let mock = HttpMock::start(move |number, _| {
            Response(responses[number % 4].0.into(), responses[number % 4].1)
        });
        let load = format!(
            "load --rate 200 --duration 500ms --json {} --workload ok.toml {flags}",
            mock.url
        );
        let report = folder.run(&load, 0).json();
        assert_eq!(
            json!([report["sent"], report["completed"]]),
            json!([mock.requests().len(), mock.requests().len()])
        );
        assert!(report["client_check"]["reconnections"].as_u64().unwrap() > 20, "{report}");
        assert_eq!(report["client_check"]["resent"] != 0, flags.contains("pipeline"), "{report}");
    }
}

fn only_an_idempotent_request_is_repeated_after_a_silent_close() {
    let folder = Folder::new();
    let run = |method: &str, flags: &str, exit_status| {
        folder.write(
            "a.toml",
            &format!("version = 1\n[[class]]\nname = 'a'\npath = '/'\nmethod = '{method}'"),
        );
        let mock = HttpMock::start(|number, _| {
            if number == 50 { Response(String::new(), true) } else { status(204, "") }
        });
        (
            folder.run(&format!("{LOAD} {} --workload a.toml {flags}", mock.url), exit_status),
            mock.requests().len(),
        )
    };
    let (printed, requests) = run("HEAD", "", 0);
    assert_eq!((counts(&printed.json()), requests), ([200, 200, 0, 0, 0], 201));
    assert_has(
        &run("POST", "", 1).0.stderr,
        &["closed a connection after answering", "--keep-going"],
    );
    let (printed, requests) = run("POST", "--keep-going", 0);
    assert_eq!((counts(&printed.json()), requests), ([200, 199, 0, 0, 1], 200));
    assert_eq!(printed.json()["client_check"]["errors"], 1);
}

fn a_request_that_asks_for_a_close_is_the_last_of_its_connection() {
    let mock = HttpMock::start(|_, _| status(200, ""));
    let report = concord(&format!("{LOAD} {} -H Connection:close", mock.url), 0).json();
    assert_eq!(
        json!([report["completed"], report["client_check"]["reconnections"]]),
        json!([200, 200])
    );
}

fn a_run_that_keeps_going_fails_if_nothing_is_completed() {
    let mock = HttpMock::start(|_, _| Response(String::new(), true));
    assert_has(
        &concord(&format!("{LOAD} {} --keep-going", mock.url), 1).stderr,
        &["no request was completed"],
    );
}

fn a_wrong_body_or_protocol_ends_the_run() {
    let folder = Folder::new();
    folder.write("saves.toml", SAVES);
    for (response, words) in [
        (status(429, "other").0, "expected a body with \":"),
        ("-ERR unknown command\r\n".to_owned(), "is not HTTP/1.1"),
        (status(200, "").0.repeat(2), "which no request was waiting for"),
    ] {
        let mock = HttpMock::start(move |_, _| Response(response.clone(), false));
        assert_has(
            &folder
                .run(&format!("{LOAD} {} --workload saves.toml --keep-going", mock.url), 1)
                .stderr,
            &[words],
        );
    }
}

fn a_hung_connection_is_replaced_in_a_run_that_keeps_going() {
    let mock = HttpMock::start(|number, _| {
        std::thread::sleep(Duration::from_secs(if number == 3 { 5 } else { 0 }));
        status(200, "")
    });
    let load = "load --rate 20 --duration 2s --arrivals uniform --connections 1 --timeout 500ms --keep-going --json";
    let report = concord(&format!("{load} {}", mock.url), 0).json();
    assert_has(report["client_check"]["first_error"].as_str().unwrap(), &["was silent for 500ms"]);
    assert!(
        report["timeline"][3]["lost"] == 1 && report["timeline"][39]["completed"] == 1,
        "{report}"
    );
}

fn mistakes_with_http_are_explained() {
    let (folder, mock) = (Folder::new(), HttpMock::start(|_, _| status(200, "")));
    folder.write("saves.toml", SAVES);
    let url = &mock.url;
    for (words, message) in [
        (format!("{LOAD} {url} --workload tpcc"), "each class needs a `path`"),
        (format!("{LOAD} --workload saves.toml -- ./mock echo"), "is for an http://"),
        (format!("{LOAD} {}", url.replace("http", "tcp")), "--workload"),
        (format!("{LOAD} {url}/?a --workload saves.toml"), "cannot have a query"),
        (format!("{LOAD} {url} -H secret"), "'Name: value'"),
        (format!("{LOAD} {url} --insecure"), "https://"),
        (
            format!("{LOAD} {} --cacert saves.toml", url.replace("http", "https")),
            "no whole certificate",
        ),
        (format!("{LOAD} {url} --slo p95<=5x"), "reports no service times"),
        (format!("sweep {url}"), "needs an objective"),
    ] {
        let printed = folder.run(&words, 2);
        assert_has(&printed.stderr, &[message]);
        assert!(!printed.stderr.contains("secret"));
    }
    assert!(mock.requests().is_empty());
}
