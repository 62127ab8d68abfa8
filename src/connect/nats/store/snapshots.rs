//! The snapshots of one log.
//!
//! A snapshot is cut into parts, and committed by a compare-and-swap of the index that names them.
//! Whoever commits deletes all that is older than the snapshot before, which a joiner may still be
//! reading. That covers what a rival has left who died or lost; one that is still at work on such
//! parts read an older index, and will lose.

use serde::{Deserialize, Serialize};

use super::super::link::BrokerError;
use super::parts::PartStream;
use crate::messaging::Result;

#[derive(Serialize, Deserialize)]
struct Index {
    /// The position in the log.
    at: u64,
    /// Places in the snapshots' stream.
    parts: Vec<u64>,
}

pub(super) struct Snapshots {
    whole: PartStream,
    /// The subjects of one life of the log.
    own: PartStream,
}

impl Snapshots {
    pub fn on(whole: PartStream, life: &str) -> Self {
        let own = PartStream { prefix: format!("{}.b{life}", whole.prefix), ..whole.clone() };
        Self { whole, own }
    }

    /// The latest snapshot that the server knows of, and its position.
    pub async fn load(&self) -> Result<Option<(u64, Vec<u8>)>> {
        let Some((index, _)) = self.own.read_index::<Index>().await? else { return Ok(None) };
        let state = self.own.read_parts(&index.parts).await?;
        let gone = || BrokerError::passing(format!("a part is gone from `{}`", self.own.stream));
        Ok(Some((index.at, state.ok_or_else(gone)?)))
    }

    /// Gives the position of the snapshot that it has replaced, if it has replaced one.
    pub async fn replace(&self, at: u64, state: &[u8]) -> Result<Option<u64>> {
        self.whole.open().await?;
        let (own, mut backoff) = (&self.own, self.own.link.backoff());
        loop {
            let old = own.read_index::<Index>().await?;
            if old.as_ref().is_some_and(|(old, _)| old.at >= at) {
                return Ok(None);
            }
            let index = Index { at, parts: own.write_parts(state).await?.1 };
            let version = old.as_ref().map_or(0, |(_, version)| *version);
            if own.swap_index(&index, version, &mut backoff).await?.is_none() {
                continue;
            }
            let Some((old, _)) = old else { return Ok(None) };
            let oldest = old.parts.iter().copied().min().unwrap_or(version);
            own.purge(vec![format!("{}.>", own.prefix)], oldest).await?;
            return Ok(Some(old.at));
        }
    }
}
