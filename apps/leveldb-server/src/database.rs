//! The store as requests reach it: directly, or through the cluster's log.

use std::io;
use std::sync::Arc;

use concord_replication::Replica;

use crate::store::{Error, Mode, Outcome, Replicated, Store, Update};

pub(crate) struct Database {
    store: Arc<Store>,
    replica: Option<Replica<Replicated>>,
}

impl Database {
    pub(crate) fn new(store: Arc<Store>, mode: Mode) -> io::Result<Self> {
        let join = || Replica::join(Replicated::new(store.clone()));
        Ok(Self { replica: (mode == Mode::Replica).then(join).transpose()?, store })
    }

    /// Outside [`read`](Self::read), a replica's store may lack the latest writes.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    #[inline]
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Store) -> T) -> Result<T, Error> {
        match &self.replica {
            None => Ok(read(&self.store)),
            Some(replica) => Ok(replica.read(|_| read(&self.store))?),
        }
    }

    #[inline]
    pub(crate) fn update(&self, update: &Update<'_>) -> Result<Outcome, Error> {
        update.check()?;
        let Some(replica) = &self.replica else { return self.store.update(update, None) };
        let reply =
            replica.write(&postcard::to_stdvec(update).expect("a vector takes any update"))?;
        Ok(postcard::from_bytes(&reply).expect("this server has encoded it"))
    }
}
