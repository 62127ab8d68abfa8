//! The settings of a CSV reader.

use super::header::KnownNames;
use super::totals::TotalRow;
use crate::data::formats::{Kind, Spelling};
use crate::record::{Names, Text};

/// How to read. What is `None` is found in each file.
#[derive(Clone, Default)]
pub(crate) struct CsvOptions {
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// What comments begin with, or that there are none.
    pub comment: Option<Option<Text>>,
    pub trim: Option<bool>,
    pub total_row: Option<TotalRow>,
    pub skip_lines: Option<u64>,
    pub header: bool,
    /// Names in place of the header's.
    pub columns: Option<Names>,
    pub types: Vec<(Text, Kind)>,
    pub spelling: Spelling,
    /// Those of `types`, and more names whose spelling a header takes.
    pub known: KnownNames,
    /// If given, other columns are left out.
    pub keep: Option<Names>,
    /// `keep` causes no error, and spares none.
    pub keep_as_hint: bool,
    pub max_bytes: usize,
}

impl CsvOptions {
    /// For a file of which only the header is wanted.
    pub fn for_header(max_bytes: usize) -> Self {
        let (trim, total_row) = (Some(false), Some(TotalRow::Keep));
        Self { header: true, trim, total_row, max_bytes, ..Self::default() }
    }

    /// The columns that someone has said are the only ones that matter.
    pub(super) fn chosen(&self) -> Option<&Names> {
        self.keep.as_ref().filter(|_| !self.keep_as_hint)
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.keep.as_ref().is_none_or(|keep| keep.position(column).is_some())
    }

    #[inline]
    pub(super) fn is_a_comment(&self, line: &str) -> bool {
        matches!(&self.comment, Some(Some(start)) if line.trim_start_matches(' ').starts_with(&**start))
    }
}
