//! Rows as they were sent to the server, so that they can be stored and sent again.

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::table::Template;
use crate::extend::BoxError;

pub(super) type Value<'a> = &'a (dyn ToSql + Sync);

const NULL: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct Rows {
    /// It goes with them, since the stage's settings may change before they are committed.
    pub template: Template,
    /// In one statement.
    pub most_rows: usize,
    /// Each is its format, its length in 4 bytes, and its bytes.
    values: ByteBuf,
}

impl Rows {
    /// `types` begins with those of one row.
    pub fn encode(
        template: Template,
        most_rows: usize,
        types: &[Type],
        values: &[Value<'_>],
    ) -> Result<Self, BoxError> {
        let (mut all, mut one) = (Vec::new(), BytesMut::new());
        for (value, ty) in values.iter().zip(types.iter().take(template.width()).cycle()) {
            one.clear();
            all.push(match (value.to_sql_checked(ty, &mut one)?, value.encode_format(ty)) {
                (IsNull::Yes, _) => NULL,
                (IsNull::No, Format::Text) => TEXT,
                (IsNull::No, Format::Binary) => BINARY,
            });
            all.extend(u32::try_from(one.len())?.to_le_bytes());
            all.extend_from_slice(&one);
        }
        Ok(Self { template, most_rows, values: ByteBuf::from(all) })
    }

    pub fn size(&self) -> usize {
        self.template.size() + self.values.len()
    }

    /// `None` if they are damaged.
    pub fn decode(&self) -> Option<Vec<Encoded<'_>>> {
        let (mut values, mut rest) = (Vec::new(), &self.values[..]);
        while let Some((&format, after)) = rest.split_first() {
            let (length, after) = after.split_first_chunk()?;
            let (bytes, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            values.push(Encoded { format, bytes });
            rest = after;
        }
        (self.most_rows > 0 && values.len().checked_rem(self.template.width())? == 0)
            .then_some(values)
    }
}

#[derive(Debug)]
pub(super) struct Encoded<'a> {
    format: u8,
    bytes: &'a [u8],
}

impl ToSql for Encoded<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        if self.format == NULL {
            return Ok(IsNull::Yes);
        }
        out.extend_from_slice(self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if self.format == TEXT { Format::Text } else { Format::Binary }
    }

    to_sql_checked!();
}
