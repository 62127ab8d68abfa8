//! How far each sender's messages have been stored. Each function is one job, as in `rules`.

use super::rules::{self, missing};
use super::tables::Tables;
use crate::messaging::backend::Message;
use crate::messaging::error::Result;
use crate::messaging::exact::Position;

/// The markers are the saved states of this name.
const PIPELINE: &str = "teejoin:senders";

fn key(sender: u64) -> String {
    format!("{sender:016x}")
}

/// Like [`rules::put`], but those messages that were stored before count as done with.
pub(super) fn put_once(
    tables: &mut dyn Tables,
    channel: &str,
    messages: &[Message],
    first: Position,
) -> Result<(usize, u64)> {
    let key = key(first.sender);
    let marker = tables.state(PIPELINE, &key)?.map_or(Ok([0; 8]), <[u8; 8]>::try_from);
    let marker = u64::from_le_bytes(marker.map_err(|_| missing("what it has been sent"))?);
    let known = marker.saturating_sub(first.count).min(messages.len() as u64) as usize;
    let (count, discarded) = rules::put(tables, channel, &messages[known..])?;
    if count > 0 {
        let marker = first.count + (known + count) as u64;
        tables.set_state(PIPELINE, &key, Some(&marker.to_le_bytes()))?;
    }
    Ok((known + count, discarded))
}

pub(super) fn forget(tables: &mut dyn Tables, senders: &[u64]) -> Result<()> {
    senders.iter().try_for_each(|&sender| tables.set_state(PIPELINE, &key(sender), None))
}
