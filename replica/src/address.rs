//! Where nodes are, as operators write it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most members that a cluster can have.
pub(crate) const MAX_MEMBERS: usize = 15;

/// The number that an operator gives a node.
pub(crate) type Id = u16;

/// `HOST:PORT`. A name is looked up at each connection, so it can move to another machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Address(String);

impl Address {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(port) = text.parse::<u16>() {
            return Ok(Self(format!("127.0.0.1:{port}")));
        }
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(Self(address.to_string()));
        }
        let is_name = |host: &str| {
            (1..=253).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(port))) if is_name(host) => {
                Ok(Self(format!("{}:{port}", host.to_ascii_lowercase())))
            }
            _ => Err(format!("{text:?} is neither a port nor an address such as 10.0.0.1:7000")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `1=ADDR,2=ADDR,3=ADDR`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peers(pub(crate) BTreeMap<Id, Address>);

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut peers = BTreeMap::<Id, Address>::new();
        for peer in text.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let (id, address) = peer
                .split_once('=')
                .and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim())))
                .ok_or_else(|| format!("{peer:?} is not ID=ADDR, with an id below 65536"))?;
            let address: Address = address.parse()?;
            let is_wildcard = address.0.starts_with("0.0.0.0:") || address.0.starts_with("[::]:");
            if is_wildcard || address.0.ends_with(":0") {
                return Err(format!("other nodes cannot connect to {address}: see --listen"));
            }
            if peers.values().any(|other| *other == address) {
                return Err(format!("two nodes have the address {address}"));
            }
            if peers.insert(id, address).is_some() {
                return Err(format!("two nodes have the id {id}"));
            }
        }
        if !(1..=MAX_MEMBERS).contains(&peers.len()) {
            return Err(format!("a cluster has from 1 to {MAX_MEMBERS} nodes"));
        }
        Ok(Self(peers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_list_are_equal_and_mistakes_are_named() {
        let parse = |text: &str| text.parse::<Peers>();
        assert_eq!(
            parse("2 = DB.example:07000, 1=7000,3=[0::1]:7000,").unwrap(),
            parse("1=127.0.0.1:7000,2=db.example:7000,3=[::1]:7000").unwrap()
        );
        for (text, expected) in [
            ("1=7000,1=7001", "the id 1"),
            ("1=7000,2=127.0.0.1:7000", "the address"),
            ("1=host", "neither a port"),
            ("host:7000", "not ID=ADDR"),
            ("1=0.0.0.0:7000", "--listen"),
            ("", "from 1 to"),
        ] {
            assert!(parse(text).unwrap_err().contains(expected), "{text}");
        }
    }
}
