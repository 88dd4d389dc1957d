//! `concord load` against real web servers, and against Redis over TLS.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::build;
use crate::redis::reference::redis_server;
use crate::run::{Output, output, succeed};
use crate::running::{Running, can_run, eventually};

const NGINX: &str = "/usr/sbin/nginx";
const SITE: &str = r#"
    root .;
    location /users/ { return 200 "user $uri"; }
    location /empty { return 204; }
    location /busy { return 429; }
    location /once { keepalive_timeout 0; return 200 "once"; }
    location /chunked { sub_filter_types *; sub_filter "end" "END"; alias large.txt; }
"#;
const PAGES: &str = r#"version = 1
class = [
    { name = "user", path = "/users/{key}", body = "{key}", expect = { text = "user /users/{key}" } },
    { name = "empty", path = "/empty", status = 204 },
    { name = "busy", path = "/busy" },
    { name = "once", path = "/once", expect = { text = "once" } },
    { name = "chunked", path = "/chunked", expect = { contains = "-END" } },
    { name = "large", path = "/large.txt", expect = { file = "large.txt" } },
    { name = "head", path = "/large.txt", method = "HEAD" },
]
"#;

/// A folder with a self-signed certificate for `localhost`, and a free port.
struct Site {
    folder: tempfile::TempDir,
    port: u16,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost \
            -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
        succeed(Command::new("openssl").args(request.split(' ')).current_dir(&folder));
        fs::write(folder.path().join("large.txt"), "-".repeat(600_000) + "end").unwrap();
        fs::write(folder.path().join("pages.toml"), PAGES).unwrap();
        Self {
            folder,
            port: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
        }
    }

    fn serve(&self, command: &mut Command) -> Running {
        let mut server = Running::spawn(command.current_dir(&self.folder));
        eventually("the server to listen", || {
            assert!(server.exit_status().is_none(), "{}", server.log());
            TcpStream::connect(("127.0.0.1", self.port)).ok()
        });
        server
    }

    fn nginx(&self, listen_flags: &str) -> Running {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} server {{ \
             listen 127.0.0.1:{} {listen_flags}; ssl_certificate cert.pem; ssl_certificate_key key.pem; {SITE} }} }}",
            temporary.concat(),
            self.port,
        );
        fs::write(self.folder.path().join("nginx.conf"), config).unwrap();
        self.serve(
            Command::new(NGINX)
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(self.folder.path()),
        )
    }

    /// `PORT` in `words` stands for the port.
    fn load_command(&self, words: &str) -> Command {
        let mut command = build::concord();
        command
            .args(["load", "--json"])
            .args(words.replace("PORT", &self.port.to_string()).split(' '));
        command.current_dir(&self.folder).env_remove("SSL_CERT_FILE");
        command
    }

    fn load(&self, words: &str) -> Output {
        output(self.load_command(words).args(["--rate=400", "--duration=500ms", "--connections=4"]))
    }

    #[track_caller]
    fn assert_refused(&self, words: &str, message: &str) {
        let output = self.load(words);
        assert!(
            output.status.code() == Some(1) && output.stderr.contains(message),
            "{}",
            output.stderr
        );
    }
}

/// Every request but those of the class `busy` must have been completed.
#[track_caller]
fn assert_served(output: &Output) {
    assert!(output.status.success(), "{}", output.stderr);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    for (name, class) in report["classes"].as_object().unwrap() {
        let ending = if name == "busy" { "rejected" } else { "completed" };
        assert!(class["sent"] != 0 && class[ending] == class["sent"], "{name}: {class}");
    }
}

fn has_nginx() -> bool {
    can_run(Command::new(NGINX).arg("-v"))
}

#[test]
fn nginx_serves_every_kind_of_response() {
    if !has_nginx() {
        return;
    }
    let site = Site::new();
    let _server = site.nginx("");
    for flags in ["", " --pipeline 4 --arrivals bursty:8"] {
        assert_served(&site.load(&format!("http://127.0.0.1:PORT --workload pages.toml{flags}")));
    }
    site.assert_refused("http://127.0.0.1:PORT/absent", "status 404");
    site.assert_refused("https://127.0.0.1:PORT --insecure", "does not speak TLS");
}

#[test]
fn a_certificate_must_be_trusted_and_have_the_servers_name() {
    if !has_nginx() {
        return;
    }
    let (site, stranger) = (Site::new(), Site::new());
    let _server = site.nginx("ssl");
    assert_served(&site.load("https://localhost:PORT --workload pages.toml --cacert cert.pem"));
    assert_served(&site.load("https://127.0.0.1:PORT/empty --insecure"));
    site.assert_refused("https://localhost:PORT", "is not trusted");
    site.assert_refused("https://127.0.0.1:PORT --cacert cert.pem", "is not valid");
    let other = stranger.folder.path().join("cert.pem");
    site.assert_refused(
        &format!("https://localhost:PORT --cacert {}", other.display()),
        "is not trusted",
    );
}

#[test]
fn a_restart_is_a_gap_in_a_run_that_keeps_going() {
    if !has_nginx() {
        return;
    }
    let site = Site::new();
    let log = site.folder.path().join("seen.log");
    let listen = format!("ssl; access_log {}", log.display());
    let serves_more = |log: &Path| {
        let lines = || fs::read_to_string(log).unwrap().lines().count();
        let before = lines();
        eventually("requests", || (lines() > before + 20).then_some(()));
    };
    let server = site.nginx(&listen);
    let mut load = site.load_command(
        "https://localhost:PORT/empty --insecure --keep-going --rate 200 --duration 100s",
    );
    let load = load.stdout(Stdio::piped()).spawn().unwrap();
    serves_more(&log);
    drop(server);
    std::thread::sleep(std::time::Duration::from_millis(300));
    let _server = site.nginx(&listen);
    serves_more(&log);
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&load),
        rustix::process::Signal::INT,
    )
    .unwrap();
    let report: Value = serde_json::from_slice(&load.wait_with_output().unwrap().stdout).unwrap();
    let [completed, lost, errors] =
        [&report["completed"], &report["lost"], &report["client_check"]["errors"]];
    assert!(completed.as_u64() > Some(40) && *lost != 0 && *errors != 0, "{report}");
}

#[test]
fn redis_is_driven_over_tls_with_a_clients_certificate() {
    let site = Site::new();
    // Its own certificate is the one that it trusts.
    let flags = "--port 0 --bind 127.0.0.1 --tls-cert-file cert.pem --tls-key-file key.pem --tls-ca-cert-file cert.pem --tls-port";
    let _server = site.serve(redis_server().args(flags.split(' ')).arg(site.port.to_string()));
    let template =
        "version = 1\n[keys]\n[[class]]\nname = 'add'\npayloads = [{ text = 'INCR visits:{key}' }]";
    fs::write(site.folder.path().join("adds.toml"), template).unwrap();
    let load = "rediss://localhost:PORT --cacert cert.pem --cert cert.pem --key key.pem --workload";
    // The second run of the template finds the receipts of the first.
    for workload in ["adds.toml", "adds.toml", "zippydb"] {
        assert_served(&site.load(&format!("{load} {workload}")));
    }
    assert_served(&site.load(&format!("{load} adds.toml --overwrite")));
    let refusal = site.load(&format!("{load} adds.toml"));
    assert!(
        refusal.status.code() == Some(2) && refusal.stderr.contains("\"visits:"),
        "{}",
        refusal.stderr
    );
    site.assert_refused(
        "rediss://localhost:PORT --cacert cert.pem --workload zippydb",
        "localhost",
    );
}

#[test]
fn the_axum_example_counts_primes() {
    let site = Site::new();
    let _server = site.serve(
        Command::new(build::plain("concord-axum-example")).arg(format!("127.0.0.1:{}", site.port)),
    );
    let class = r#"class = [{ name = "a", path = "/primes/100", expect = { text = "25\n" } }, { name = "b", path = "/primes/{key}" }]"#;
    fs::write(
        site.folder.path().join("primes.toml"),
        format!("version = 1\nkeys = {{ count = 500 }}\n{class}"),
    )
    .unwrap();
    assert_served(&site.load("http://127.0.0.1:PORT --workload primes.toml"));
    site.assert_refused("http://127.0.0.1:PORT/primes/many", "status 400");
}
