//! A server's URL.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::{Error, ParseError, spelling};

/// `udp://HOST:PORT`, `tcp://HOST:PORT`, `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or
/// `http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]`.
///
/// It is shown without its user and password.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(super) scheme: Scheme,
    /// It has no user or password.
    url: Url,
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
}

/// What a URL's first word stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scheme {
    name: &'static str,
    pub(super) carrier: Carrier,
    pub(super) protocol: Protocol,
    usual_port: Option<u16>,
}

/// It decides the transport.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    Udp,
    Tcp,
    Tls,
}

/// It decides the codec.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Native,
    Redis,
    Memcached,
    Http,
}

const SCHEMES: [Scheme; 7] = [
    Scheme { name: "udp", carrier: Carrier::Udp, protocol: Protocol::Native, usual_port: None },
    Scheme { name: "tcp", carrier: Carrier::Tcp, protocol: Protocol::Native, usual_port: None },
    Scheme {
        name: "redis",
        carrier: Carrier::Tcp,
        protocol: Protocol::Redis,
        usual_port: Some(6379),
    },
    Scheme {
        name: "rediss",
        carrier: Carrier::Tls,
        protocol: Protocol::Redis,
        usual_port: Some(6379),
    },
    Scheme {
        name: "memcached",
        carrier: Carrier::Tcp,
        protocol: Protocol::Memcached,
        usual_port: Some(11211),
    },
    Scheme { name: "http", carrier: Carrier::Tcp, protocol: Protocol::Http, usual_port: Some(80) },
    Scheme {
        name: "https",
        carrier: Carrier::Tls,
        protocol: Protocol::Http,
        usual_port: Some(443),
    },
];

impl Endpoint {
    /// Whether the URL itself can be asked for, with no workload.
    pub fn is_http(&self) -> bool {
        self.scheme.protocol == Protocol::Http
    }

    /// Whether it uses TLS.
    pub fn is_secure(&self) -> bool {
        self.scheme.carrier == Carrier::Tls
    }

    pub(crate) fn reports_service_time(&self) -> bool {
        self.scheme.protocol == Protocol::Native
    }

    pub(crate) fn scheme_name(&self) -> &'static str {
        self.scheme.name
    }

    /// An IPv6 address is without its brackets.
    pub(super) fn host(&self) -> String {
        match self.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.url.host_str().unwrap_or_default().to_owned(),
        }
    }

    /// The host, and the port unless that is HTTP's usual one.
    pub(super) fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// The path and the query, percent-encoded except for `{key}`.
    pub(super) fn path(&self) -> String {
        self.url[Position::BeforePath..Position::AfterQuery].replace("%7Bkey%7D", "{key}")
    }

    /// The number of a Redis database.
    pub(super) fn database(&self) -> Option<u32> {
        self.url.path().strip_prefix('/')?.parse().ok()
    }

    /// Resolves the host to at least one address.
    pub(super) fn addresses(&self) -> Result<Vec<SocketAddr>, Error> {
        let found = self.url.socket_addrs(|| self.scheme.usual_port);
        let mut addresses = found.map_err(|why| self.fault(format!("cannot be found: {why}")))?;
        // Over UDP only the first can be tried, and a server on `localhost` is likelier to have IPv4.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        if addresses.is_empty() { Err(self.fault("has no address")) } else { Ok(addresses) }
    }

    pub(super) fn fault(&self, problem: impl ToString) -> Error {
        Error::Server { target: self.to_string(), problem: problem.to_string() }
    }

    fn port(&self) -> u16 {
        self.url.port().or(self.scheme.usual_port).unwrap_or(0)
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    /// No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        const NO_PORT: &str = "the URL needs a port, from 1 to 65535";
        const NO_HOST: &str =
            "the URL needs a host, as in tcp://127.0.0.1:7000 or tcp://[::1]:7000";
        let refuse = |why: &str| ParseError(why.to_owned());
        let (name, rest) = text
            .trim()
            .split_once("://")
            .ok_or_else(|| refuse("a URL is like http://HOST:PORT/PATH"))?;
        let scheme = SCHEMES.into_iter().find(|scheme| name.eq_ignore_ascii_case(scheme.name));
        let scheme = scheme.ok_or_else(|| {
            let hint = spelling::hint(name, SCHEMES.map(|scheme| scheme.name));
            refuse(&format!("there is no scheme `{name}`: {hint}"))
        })?;
        // Where no path can have an `@`, a password need not be percent-encoded.
        let path_start = rest.find(['/', '?', '#']).filter(|_| scheme.protocol == Protocol::Http);
        let login =
            rest[..path_start.unwrap_or(rest.len())].rfind('@').map_or("", |end| &rest[..=end]);
        let rest = &rest[login.len()..];
        let url = Url::parse(&format!("{name}://{rest}")).map_err(|why| match why {
            url::ParseError::InvalidPort => refuse(NO_PORT),
            url::ParseError::EmptyHost => refuse(NO_HOST),
            other => refuse(&format!("the URL is malformed: {other}")),
        })?;
        let login = login.strip_suffix('@').unwrap_or(login);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let [user, password] = [user, password].map(|part| percent_decode_str(part).collect());
        let endpoint = Self { scheme, url, user, password };
        let has_path = !matches!(&endpoint.url[Position::BeforePath..], "" | "/");
        match scheme.protocol {
            _ if !endpoint.url.has_host() || rest.starts_with('/') => Err(refuse(NO_HOST)),
            _ if endpoint.port() == 0 => Err(refuse(NO_PORT)),
            Protocol::Native | Protocol::Memcached if has_path || !login.is_empty() => {
                Err(refuse("only a URL for Redis or HTTP has more than a host and a port"))
            }
            Protocol::Redis
                if has_path
                    && (endpoint.database().is_none() || endpoint.url.query().is_some()) =>
            {
                Err(refuse("only the number of a database can follow the port"))
            }
            _ => Ok(endpoint),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}:{}",
            self.scheme.name,
            self.url.host_str().unwrap_or_default(),
            self.port()
        )?;
        match self.path().as_str() {
            "/" => Ok(()),
            path => f.write_str(path),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_shown_in_full_but_for_the_password() {
        for (typed, shown, login) in [
            ("UDP://[::1]:7000/", "udp://[::1]:7000", ["", ""]),
            ("redis://[::1]", "redis://[::1]:6379", ["", ""]),
            ("rediss://me:p%40ss:w/#@cache/3", "rediss://cache:6379/3", ["me", "p@ss:w/#"]),
            ("redis://:secret@cache", "redis://cache:6379", ["", "secret"]),
            (
                "https://me:p@Web/a b/@{key}?q={key}#top",
                "https://web:443/a%20b/@{key}?q={key}",
                ["me", "p"],
            ),
        ] {
            let endpoint: Endpoint = typed.parse().unwrap();
            assert_eq!(endpoint.to_string(), shown);
            assert_eq!([endpoint.user, endpoint.password], login.map(str::as_bytes));
        }
    }

    #[test]
    fn the_faulty_part_is_named() {
        for (text, part) in [
            ("tpc://a:1", "scheme `tpc`"),
            ("tcp://a", "a port"),
            ("udp://a:70000", "a port"),
            ("http://a:0", "a port"),
            ("tcp://:1", "a host"),
            ("tcp://::1:7000", "a host"),
            ("http:///path", "a host"),
            ("tcp://me@a:1", "only a URL for Redis"),
            ("redis://a/zero", "database"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(message.contains(part), "{text}: {message}");
        }
    }
}
