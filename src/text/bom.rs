//! The byte order mark with which a text may begin.

use std::borrow::Cow;

/// The names are a file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Bom {
    Utf8,
    /// That of UTF-32LE begins with the same bytes.
    Utf16Le,
    Utf16Be,
    Utf32Be,
}

impl Bom {
    const ALL: [Self; 4] = [Self::Utf8, Self::Utf16Le, Self::Utf16Be, Self::Utf32Be];

    pub fn bytes(self) -> &'static [u8] {
        match self {
            Self::Utf8 => b"\xEF\xBB\xBF",
            Self::Utf16Le => b"\xFF\xFE",
            Self::Utf16Be => b"\xFE\xFF",
            Self::Utf32Be => b"\0\0\xFE\xFF",
        }
    }
}

/// The first bytes of a text, held until they show whether they are a BOM.
#[derive(Default)]
pub(crate) struct FirstBytes(Vec<u8>);

impl FirstBytes {
    /// The BOM and all the bytes behind it, unless more are needed. An empty block is the end.
    pub fn add<'b>(&mut self, block: &'b [u8]) -> Option<(Option<Bom>, Cow<'b, [u8]>)> {
        let mut bytes = match std::mem::take(&mut self.0) {
            held if held.is_empty() => Cow::Borrowed(block),
            held => Cow::Owned([&held, block].concat()),
        };
        let bom = Bom::ALL.into_iter().find(|bom| bytes.starts_with(bom.bytes()));
        if let Some(bom) = bom {
            bytes.to_mut().drain(..bom.bytes().len());
        } else if !block.is_empty() && Bom::ALL.iter().any(|bom| bom.bytes().starts_with(&bytes)) {
            self.0 = bytes.into_owned();
            return None;
        }
        Some((bom, bytes))
    }
}
