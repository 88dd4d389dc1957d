//! Claiming the directory, and the identity that is kept in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{ENTRIES, PARTIAL, SNAPSHOT, damaged};
use crate::address::{Address, Id};
use crate::consensus::{ClusterId, Member};

/// The version of everything in the directory.
const FORMAT: u64 = 1;
const IDENTITY: &str = "identity.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u64,
    pub(crate) member: Member,
    pub(crate) address: Address,
    pub(crate) cluster: Option<ClusterId>,
    /// Whether the node is known to have been among the committed members. If it is then missing from them, it has been removed.
    pub(crate) is_admitted: bool,
    /// The kernel's boot in which the server's data was last restored. Servers do not sync their data, so in any
    /// other boot it may have lost writes, and not only the last ones.
    pub(crate) restored_in_boot: Option<String>,
}

pub(crate) struct Directory {
    path: PathBuf,
    /// The directory itself, locked.
    handle: File,
    identity: Mutex<Identity>,
    boot: String,
}

impl Directory {
    pub(crate) fn claim(path: &Path, id: Id, address: &Address) -> Result<Self> {
        let cannot_use = || format!("cannot use {} for the log", path.display());
        let path = std::path::absolute(path).with_context(cannot_use)?;
        let handle = create_and_lock(&path).with_context(cannot_use)?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read the kernel's boot id")?;
        let has_other_flags = |it: &Identity| (it.member.id, &it.address) != (id, address);
        // Until the node has had any part in a cluster, an operator may correct its flags.
        let has_had_part =
            |it: &Identity| it.is_admitted || it.cluster.is_some() && path.join(SNAPSHOT).exists();
        let found = read_identity(&path)?.filter(|it| !has_other_flags(it) || has_had_part(it));
        if let Some(other) = found.as_ref().filter(|it| has_other_flags(it)) {
            bail!(
                "{} is the log of node {} at {}, but this is node {id} at {address}. Each node needs a directory \
                 of its own, and one that changes its id or address needs an empty one",
                path.display(),
                other.member,
                other.address,
            );
        }
        let _ = fs::remove_dir_all(path.join(PARTIAL));
        fs::create_dir(path.join(PARTIAL)).with_context(cannot_use)?;
        let is_new = found.is_none();
        let identity = found.unwrap_or_else(|| Identity {
            format: FORMAT,
            member: Member { id, incarnation: rand::random() },
            address: address.clone(),
            cluster: None,
            is_admitted: false,
            restored_in_boot: None,
        });
        let directory = Self { path, handle, identity: identity.into(), boot: boot.trim().into() };
        if is_new {
            // Whatever vote is there was cast by another incarnation.
            let _ = fs::remove_dir_all(directory.path.join(ENTRIES));
            directory.update(|_| {})?;
        }
        Ok(directory)
    }

    /// For whichever node it belongs to.
    pub(crate) fn claim_as_it_is(path: &Path) -> Result<Self> {
        let identity =
            read_identity(path)?.with_context(|| format!("{} is empty", path.display()))?;
        Self::claim(path, identity.member.id, &identity.address)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity.lock().unwrap().clone()
    }

    /// Changes the identity durably. That happens only a few times in a node's life, so it may block.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Identity)) -> Result<()> {
        let mut identity = self.identity();
        change(&mut identity);
        let write = || {
            let mut file = NamedTempFile::new_in(self.path.join(PARTIAL))?;
            file.write_all(&serde_json::to_vec_pretty(&identity)?)?;
            file.as_file().sync_all()?;
            file.persist(self.path.join(IDENTITY))?;
            self.handle.sync_all()
        };
        write().with_context(|| format!("cannot write the log in {}", self.path.display()))?;
        *self.identity.lock().unwrap() = identity;
        Ok(())
    }

    /// Gives the node a cluster, which is stored only by the next update.
    pub(crate) fn assume_cluster(&self, cluster: ClusterId) {
        self.identity.lock().unwrap().cluster = Some(cluster);
    }

    /// Whether the server's data is sure to be as the server left it.
    pub(crate) fn trusts_server_data(&self) -> bool {
        self.identity().restored_in_boot.is_some_and(|boot| boot == self.boot)
    }

    pub(crate) fn record_restore(&self) -> Result<()> {
        if self.trusts_server_data() {
            return Ok(());
        }
        self.update(|identity| identity.restored_in_boot = Some(self.boot.clone()))
    }
}

fn create_and_lock(path: &Path) -> Result<File> {
    let missing = path.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    let handle = File::open(path)?;
    ensure!(handle.metadata()?.is_dir(), "it is not a directory");
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => bail!("another process has it open"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn read_identity(directory: &Path) -> Result<Option<Identity>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let text = match fs::read(directory.join(IDENTITY)) {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut names = fs::read_dir(directory)
                .with_context(|| format!("cannot read {}", directory.display()))?
                .flatten()
                .map(|entry| entry.file_name());
            let Some(name) = names.find(|name| name != PARTIAL && name != "lost+found") else {
                return Ok(None);
            };
            bail!(
                "{} has {name:?} but no {IDENTITY}, so it is either no replica's log or a damaged one. Nothing was changed",
                directory.display()
            );
        }
        Err(error) => bail!("cannot read {}: {error}", directory.join(IDENTITY).display()),
    };
    let unreadable = |error| damaged(directory, format_args!("{IDENTITY}: {error}"));
    let Versioned { format } = serde_json::from_slice(&text).map_err(unreadable)?;
    ensure!(
        format == FORMAT,
        "the log in {} has format {format}, and this release reads format {FORMAT}: use a later one",
        directory.display()
    );
    serde_json::from_slice(&text).map_err(unreadable)
}
