//! The rows that hold messages.
//!
//! Small messages that are sent together share a row, a *pack*, which costs far less than a row for
//! each. Its key is that of its first message, and it stays until its last has been removed.

use std::ops::Range;

use rusqlite::Row;

use super::file::{OrStoreError, damaged};
use super::rows::{Rows, bytes, checksum};
use crate::messaging::backend::{Lease, Message};
use crate::messaging::error::Result;
use crate::messaging::local::rules::missing;
use crate::messaging::local::tables::Visitor;

/// Each has a bit in a positive integer.
const MOST_IN_A_PACK: i64 = 63;
/// So that the row fits a page.
const LARGEST_PACK: usize = 4000;
/// The lengths of the subject and the body, and the checksum.
const HEAD: usize = 8;

/// The rows from the one that may hold `?1` to the last before `?2`, without a lone message's body.
const OUTLINES: &str = "
    SELECT key, subject, checksum, iif(present IS NULL, NULL, body), present, octet_length(body)
    FROM messages WHERE key >= coalesce((SELECT max(key) FROM messages WHERE key <= ?1), ?1)
    AND key < ?2 ORDER BY key";

/// A message in a row.
struct Stored<'a> {
    key: i64,
    subject: &'a [u8],
    body: &'a [u8],
    checksum: Option<i64>,
}

/// The messages of a row that have not been removed, in order.
fn stored<'a>(row: &'a Row<'_>) -> Result<Vec<Stored<'a>>> {
    let read = || Ok((row.get(0)?, bytes(row, 1)?, bytes(row, 3)?, row.get::<_, Option<i64>>(4)?));
    let ((key, subject, mut body, present), sum) = (read().or_store_error()?, row.get(2).ok());
    let Some(present) = present else {
        return Ok(vec![Stored { key, subject, body, checksum: sum }]);
    };
    if sum != Some(checksum_of_present(present)) {
        return Err(damaged("it is damaged (the list of the messages in a row has changed)"));
    }
    // Damage to a length shifts all that follows it, which the checksums then tell.
    let mut take = |count: usize| body.split_off(..count.min(body.len())).unwrap_or_default();
    let mut all = Vec::with_capacity(present.count_ones() as usize);
    for place in 0..i64::BITS - present.leading_zeros() {
        let head: Option<[u8; HEAD]> = take(HEAD).try_into().ok();
        let [a, b, c, d, sum @ ..] = head.unwrap_or_default();
        let [subject, body] = [[a, b], [c, d]].map(|size| take(u16::from_le_bytes(size).into()));
        if present >> place & 1 == 1 {
            let checksum = head.map(|_| i32::from_le_bytes(sum).into());
            all.push(Stored { key: key + i64::from(place), subject, body, checksum });
        }
    }
    Ok(all)
}

fn checksum_of_present(present: i64) -> i64 {
    checksum(&present.to_le_bytes(), &[])
}

/// How many of the first messages go into one row.
fn sharing_a_row(messages: &[(i64, &Message)]) -> usize {
    let mut size = 0;
    let fitting = messages.iter().zip(0..MOST_IN_A_PACK).take_while(|((key, message), place)| {
        size += HEAD + message.subject.len() + message.body.len();
        *key == messages[0].0 + place && size <= LARGEST_PACK
    });
    fitting.count().max(1)
}

impl Rows<'_> {
    pub(super) fn insert_messages(&self, mut messages: &[(i64, &Message)]) -> rusqlite::Result<()> {
        // `OR FAIL` spares a statement journal. A failure rolls the transaction back anyway.
        let sql = "INSERT OR FAIL INTO messages VALUES (?, ?, ?, ?, ?)";
        let (mut insert, mut pack) = (self.db.prepare_cached(sql)?, Vec::new());
        while let Some(&(key, Message { subject, body, .. })) = messages.first() {
            let row;
            (row, messages) = messages.split_at(sharing_a_row(messages));
            if row.len() == 1 {
                let sum = checksum(subject.as_bytes(), body);
                insert.execute((key, subject, sum, &body[..], None::<i64>))?;
                continue;
            }
            pack.clear();
            for (_, Message { subject, body, .. }) in row {
                pack.extend((subject.len() as u16).to_le_bytes());
                pack.extend((body.len() as u16).to_le_bytes());
                pack.extend((checksum(subject.as_bytes(), body) as i32).to_le_bytes());
                pack.extend_from_slice(subject.as_bytes());
                pack.extend_from_slice(body);
            }
            let present = i64::MAX >> (MOST_IN_A_PACK - row.len() as i64);
            insert.execute((key, "", checksum_of_present(present), &pack, present))?;
        }
        Ok(())
    }

    pub(super) fn scan_messages(&self, keys: Range<i64>, visit: &mut Visitor<'_>) -> Result<()> {
        let sql = "SELECT key, count, reader IS NOT NULL FROM deliveries
                   WHERE key >= ? AND key < ? ORDER BY key";
        let mut deliveries = self.db.prepare_cached(sql).or_store_error()?;
        let read = |row: &Row<'_>| <(i64, u32, bool)>::try_from(row);
        let mut deliveries = deliveries.query_map([keys.start, keys.end], read).or_store_error()?;
        let mut next_delivery = || deliveries.next().transpose().or_store_error();
        let mut delivery = next_delivery()?;
        let mut rows = self.db.prepare_cached(OUTLINES).or_store_error()?;
        let mut rows = rows.query([keys.start, keys.end]).or_store_error()?;
        while let Some(row) = rows.next().or_store_error()? {
            for message in stored(row)?.iter().filter(|it| keys.contains(&it.key)) {
                while delivery.is_some_and(|(key, ..)| key < message.key) {
                    delivery = next_delivery()?;
                }
                let (_, count, is_leased) =
                    delivery.filter(|(key, ..)| *key == message.key).unwrap_or_default();
                let subject = String::from_utf8_lossy(message.subject);
                if !is_leased && visit(message.key, &subject, count).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(super) fn read_message(&self, key: i64, attempt: u32) -> Result<Lease> {
        let sql = "SELECT key, subject, checksum, body, present FROM messages
                   WHERE key <= ? ORDER BY key DESC LIMIT 1";
        let lease = |it: Stored<'_>| Lease {
            receipt: key as u64,
            subject: String::from_utf8_lossy(it.subject).into_owned(),
            body: it.body.to_vec(),
            attempt,
            damaged: it.checksum != Some(checksum(it.subject, it.body)),
        };
        let find = |all: Vec<Stored<'_>>| all.into_iter().find(|it| it.key == key).map(lease);
        let found = self.query(sql, [key], |row| Ok(stored(row).map(find)))?.pop();
        found.transpose()?.flatten().ok_or_else(|| missing("a message"))
    }

    /// Returns the size of their bodies.
    pub(super) fn remove_messages(&self, keys: &[i64]) -> Result<i64> {
        let (mut sorted, mut size) = (keys.to_vec(), 0);
        sorted.sort_unstable();
        let mut keys = &sorted[..];
        while let Some(&next) = keys.first() {
            let read = |row: &Row<'_>| {
                let (first, present, whole): (i64, Option<i64>, i64) =
                    (row.get(0)?, row.get(4)?, row.get(5)?);
                let size = |it: &Stored<'_>| present.map_or(whole, |_| it.body.len() as i64);
                let sizes = |all: Vec<_>| Vec::from_iter(all.iter().map(|it| (size(it), it.key)));
                Ok(stored(row).map(|all| (first, sizes(all))))
            };
            let found = self.query(OUTLINES, [next, next + 1], read)?.pop();
            let (first, held) = found.transpose()?.unwrap_or_default();
            let mut present = 0;
            for (its_size, key) in held {
                if keys.first() == Some(&key) {
                    (keys, size) = (&keys[1..], size + its_size);
                    self.execute("DELETE FROM deliveries WHERE key = ?", [key])?;
                } else {
                    present |= 1 << (key - first);
                }
            }
            if keys.first() == Some(&next) {
                return Err(missing("a message"));
            } else if present == 0 {
                self.execute("DELETE FROM messages WHERE key = ?", [first])?;
            } else {
                let sql = "UPDATE messages SET present = ?, checksum = ? WHERE key = ?";
                self.execute(sql, [present, checksum_of_present(present), first])?;
            }
        }
        Ok(size)
    }
}
