//! A server's URL.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Error, ParseError, spelling};

const REDIS_PORT: u16 = 6379;

/// `udp://HOST:PORT`, `tcp://HOST:PORT`, or `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`.
///
/// It is shown without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) scheme: Scheme,
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
    /// The arguments of Redis's `AUTH`.
    pub(super) credentials: Vec<Vec<u8>>,
    pub(super) database: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Udp,
    Tcp,
    Redis,
}

impl Scheme {
    const ALL: [Self; 3] = [Self::Udp, Self::Tcp, Self::Redis];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Udp => "udp",
            Self::Tcp => "tcp",
            Self::Redis => "redis",
        }
    }
}

impl Endpoint {
    /// Resolves the host to at least one address.
    pub(super) fn addresses(&self) -> Result<Vec<SocketAddr>, Error> {
        let found = (self.host.trim_matches(['[', ']']), self.port).to_socket_addrs();
        let mut addresses: Vec<_> =
            found.map_err(|why| self.fault(format!("cannot be found: {why}")))?.collect();
        // Over UDP only the first can be tried, and a server on `localhost` is likelier to have IPv4.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        if addresses.is_empty() { Err(self.fault("has no address")) } else { Ok(addresses) }
    }

    pub(super) fn fault(&self, problem: impl ToString) -> Error {
        Error::Server { target: self.to_string(), problem: problem.to_string() }
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    /// No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| ParseError(why.to_owned());
        let (name, rest) =
            text.trim().split_once("://").ok_or_else(|| refuse("a URL is like tcp://HOST:PORT"))?;
        let scheme =
            Scheme::ALL.into_iter().find(|scheme| name.eq_ignore_ascii_case(scheme.name()));
        let scheme = scheme.ok_or_else(|| match name {
            "rediss" => refuse("TLS is not supported"),
            _ => refuse(&format!(
                "there is no scheme `{name}`: {}",
                spelling::hint(name, Scheme::ALL.map(Scheme::name))
            )),
        })?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme != Scheme::Redis && !(login.is_empty() && path.is_empty()) {
            return Err(refuse("only a redis:// URL has more than a host and a port"));
        }
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
            None => (authority, (scheme == Scheme::Redis).then_some(REDIS_PORT)),
        };
        if host.is_empty() || host.contains(':') && !host.starts_with('[') {
            return Err(refuse(
                "the URL needs a host, as in tcp://127.0.0.1:7000 or tcp://[::1]:7000",
            ));
        }
        let database = (!path.is_empty()).then(|| path.parse()).transpose();
        let credentials = login.splitn(2, ':').filter(|part| !part.is_empty());
        Ok(Self {
            scheme,
            host: host.to_owned(),
            port: port.ok_or_else(|| refuse("the URL needs a port, from 1 to 65535"))?,
            credentials: credentials.map(|part| percent_decode_str(part).collect()).collect(),
            database: database
                .map_err(|_| refuse("only the number of a database can follow the port"))?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.scheme.name(), self.host, self.port)?;
        self.database.map_or(Ok(()), |database| write!(f, "/{database}"))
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
        for (typed, shown) in [
            ("UDP://[::1]:7000/", "udp://[::1]:7000"),
            ("redis://[::1]", "redis://[::1]:6379"),
            ("redis://me:p%40ss:w@cache/3", "redis://cache:6379/3"),
        ] {
            assert_eq!(typed.parse::<Endpoint>().unwrap().to_string(), shown);
        }
        let credentials = |text: &str| text.parse::<Endpoint>().unwrap().credentials;
        assert_eq!(credentials("redis://me:p%40ss:w@cache"), [&b"me"[..], b"p@ss:w"]);
        assert_eq!(credentials("redis://:secret@cache"), [b"secret"]);
    }

    #[test]
    fn the_faulty_part_is_named() {
        for (text, part) in [
            ("tpc://a:1", "scheme `tpc`"),
            ("rediss://a", "TLS"),
            ("tcp://a", "a port"),
            ("udp://a:70000", "a port"),
            ("tcp://:1", "a host"),
            ("tcp://::1:7000", "a host"),
            ("tcp://me@a:1", "only a redis://"),
            ("redis://a/zero", "database"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(message.contains(part), "{message}");
        }
    }
}
