//! How a writer turns items into bytes.

use std::convert::Infallible;
use std::fmt::{self, Display, Write};
use std::path::PathBuf;

use crate::extend::Packed;
use crate::prelude::*;

/// A job that may block.
pub(crate) type Preparation<E> = Box<dyn FnOnce() -> StageResult<E> + Send>;

/// Makes a writer's bytes.
pub(crate) trait Encoder<T>: Clone + Send + 'static {
    /// What the port `errors` carries.
    type Rejected: Send + 'static;

    /// Gives the encoder to use in its place, from what the file holds already.
    fn preparation(&self, _file: PathBuf) -> Option<Preparation<Self>> {
        None
    }

    /// Adds what is written even if no item comes.
    fn begin(&mut self, _bytes: &mut Vec<u8>) {}

    /// Adds what the file still lacks when no more items will come.
    fn end(&mut self, _bytes: &mut Vec<u8>) {}

    /// The header that the file has been given, or had.
    fn header(&self) -> Option<Vec<u8>> {
        None
    }

    /// Adds the bytes of packed items, or gives the items if it cannot.
    fn encode_packed(
        &mut self,
        packed: Box<dyn Packed<T>>,
        _bytes: &mut Vec<u8>,
        _cx: &StageContext,
    ) -> Vec<T> {
        packed.unpack()
    }

    /// Adds all of an item's bytes, or none.
    fn encode(
        &mut self,
        item: T,
        bytes: &mut Vec<u8>,
        errors: &mut Output<Self::Rejected>,
        cx: &StageContext,
    ) -> StageResult;
}

pub(super) type Encode<T> = fn(&T, &mut Vec<u8>) -> StageResult;

impl<T: 'static> Encoder<T> for Encode<T> {
    type Rejected = Infallible;

    fn encode(
        &mut self,
        item: T,
        bytes: &mut Vec<u8>,
        _: &mut Output<Infallible>,
        _: &StageContext,
    ) -> StageResult {
        self(&item, bytes)
    }
}

pub(super) fn encode_line(item: &impl Display, bytes: &mut Vec<u8>) -> StageResult {
    /// Formatting through `io::Write` would panic if the item's `Display` failed.
    struct Text<'a>(&'a mut Vec<u8>);

    impl Write for Text<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }

    let before = bytes.len();
    writeln!(Text(bytes), "{item}").map_err(|_| {
        bytes.truncate(before);
        "the item's `Display` returned an error".into()
    })
}

pub(super) fn encode_bytes(item: &impl AsRef<[u8]>, bytes: &mut Vec<u8>) -> StageResult {
    bytes.extend_from_slice(item.as_ref());
    Ok(())
}
