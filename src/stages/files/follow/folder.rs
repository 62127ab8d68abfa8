//! The files beside a followed one, and what their names say of them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::content::{Content, Stamp};
use crate::extend::fs;
use crate::stages::files::outputs::RunFiles;
use crate::stages::files::place::{Place, directory_of};

/// A number in a name that is below this counts rotations.
const COUNTER_LIMIT: u64 = 1000;

/// A regular file in the folder.
#[derive(Clone, PartialEq)]
pub(super) struct Sibling {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub relation: Relation,
    /// The name without `.gz`, and with `#` for each of `numbers`.
    pub pattern: String,
    /// Those of the name, but for any in the followed name.
    numbers: Vec<u64>,
}

/// How a name is like the followed one, here `app.log`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    /// `app.log.1`, `app.log-20300101`: a rotation.
    Suffixed,
    /// `app-2030-01-01.log`: a rotation, unless the log is rotated in another way.
    Dated,
    /// `app.log.old`, `app-2.log`: a rotation only if it holds what the log held.
    Similar,
    Unrelated,
}

impl Sibling {
    pub fn open(&self) -> io::Result<Content> {
        Content::open(&self.path, &self.stamp).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })
    }

    pub fn is_related(&self) -> bool {
        self.relation != Relation::Unrelated
    }

    pub fn is_named_as_rotation(&self) -> bool {
        matches!(self.relation, Relation::Suffixed | Relation::Dated)
    }

    pub fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub fn has_gz_name(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "gz")
    }

    /// Whether it is a later rotation than `previous`, compressed in a way that is not read here.
    pub fn is_unreadable_after(&self, previous: &Self) -> bool {
        let is_packed = |end| ["bz2", "lz", "lz4", "lzma", "xz", "zip", "zst", "Z"].contains(&end);
        let numbers = &self.numbers[..self.numbers.len().min(previous.numbers.len())];
        let has_later_name = match previous.counter() {
            Some(_) => *numbers < *previous.numbers,
            None => *numbers > *previous.numbers,
        };
        self.is_related()
            && self.path.extension().and_then(|end| end.to_str()).is_some_and(is_packed)
            && self.stamp.modified > previous.stamp.modified
            && has_later_name
            && !self.path.with_extension("").exists()
    }

    pub fn counter(&self) -> Option<u64> {
        self.numbers.first().copied().filter(|n| self.numbers.len() == 1 && *n < COUNTER_LIMIT)
    }

    /// Whether it has a date that begins with the year, or a time since 1970.
    fn is_dated(&self) -> bool {
        self.numbers.first().is_some_and(|&first| match first.checked_ilog10().unwrap_or(0) {
            3 => self.numbers.len() > 1,
            7 => (2000..2100).contains(&(first / 10_000)) && first / 100 % 100 <= 12,
            zeros => zeros >= 9,
        })
    }

    /// Less for an older name.
    fn rank(&self, counts_up: bool) -> Vec<u64> {
        let reversed = self.counter().filter(|_| !counts_up);
        reversed.map_or_else(|| self.numbers.clone(), |counter| vec![COUNTER_LIMIT - counter])
    }

    /// Whether neither its time nor its name says that it is the newer of the two.
    pub fn precedes(&self, other: &Self) -> bool {
        self.stamp.modified <= other.stamp.modified
            && (self.pattern != other.pattern || self.rank(false) < other.rank(false))
    }
}

/// Sorts rotations from the oldest. Names decide where they can, since a late write or a
/// compression changes a time. `before` is the rotation that came just before them all.
pub(super) fn sort(files: &mut [&Sibling], before: Option<&Sibling>) {
    let Some(&first) = files.first() else { return };
    let all = |test: fn(&Sibling) -> bool| {
        files.iter().all(|file| file.pattern == first.pattern && test(file))
    };
    let has_counters = all(|file| file.counter().is_some());
    let by_name = has_counters || all(Sibling::is_dated);
    let previous = before.filter(|it| it.pattern == first.pattern).and_then(Sibling::counter);
    let counts_up = has_counters
        && match files.iter().filter(|file| file.counter() > previous).count() {
            0 => false,
            higher if higher == files.len() && previous.is_some() => true,
            _ => times_rise_with_counters(files),
        };
    files.sort_by_key(|file| (if by_name { 0 } else { file.stamp.modified }, file.rank(counts_up)));
}

/// Most programs give the oldest rotation the highest number, and some the lowest.
fn times_rise_with_counters(files: &mut [&Sibling]) -> bool {
    files.sort_by_key(|file| file.counter());
    let pairs = files.windows(2).filter(|pair| pair[0].has_gz_name() == pair[1].has_gz_name());
    pairs.map(|pair| pair[1].stamp.modified.cmp(&pair[0].stamp.modified) as i64).sum::<i64>() > 0
}

/// The files in the folder that `path` leads to, in the order of their names, but for that file
/// itself and the run's own. Unless `all` are wanted, only those with related names.
pub(super) fn list(path: &Path, run: &RunFiles, all: bool) -> io::Result<Vec<Sibling>> {
    let is_absent = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
    };
    let listed = Place::of(path).and_then(|place| match place {
        Place::File(real) => Ok((fs::read_dir(directory_of(&real).to_owned())?, real)),
        _ => Err(ErrorKind::NotFound.into()),
    });
    let (entries, real) = match listed {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        listed => listed?,
    };
    let names = [&*real, path].map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let streams = ["/dev/stdout", "/dev/stderr"].map(|stream| fs::metadata(stream).ok());
    let streams = Vec::from_iter(streams.iter().flatten().filter(|it| it.is_file()).map(Stamp::of));
    let mut siblings = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !all && !names.iter().any(|followed| is_related(&name, followed)) {
            continue;
        }
        let (relation, pattern, numbers) = parse(&name, &names);
        let path = entry.path();
        let Some(found) = fs::symlink_metadata(&path).ok().filter(|it| it.is_file()) else {
            continue;
        };
        let stamp = Stamp::of(&found);
        let is_stream = streams.iter().any(|stream| stream.is_same_file(&stamp));
        if path != real && !is_stream && !run.is_own(&path) {
            siblings.push(Sibling { path, stamp, relation, pattern, numbers });
        }
    }
    siblings.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(siblings)
}

/// Whether a rotation of the file called `followed` might have this name.
pub(super) fn is_related(name: &str, followed: &str) -> bool {
    relate(name.strip_suffix(".gz").unwrap_or(name), followed).is_some()
}

/// `followed` has the name of the file, and that of the link to it.
fn parse(name: &str, followed: &[impl AsRef<str>]) -> (Relation, String, Vec<u64>) {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let related = followed.iter().find_map(|followed| relate(name, followed.as_ref()));
    let (relation, [start, added, end]) = related.unwrap_or((Relation::Unrelated, ["", name, ""]));
    let added = with_numbers_for_months(added);
    let (mut pattern, mut numbers) = (start.as_bytes().to_vec(), Vec::new());
    for run in added.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            numbers.push(String::from_utf8_lossy(run).parse().unwrap_or(u64::MAX));
            pattern.push(b'#');
        } else {
            pattern.extend(run);
        }
    }
    (relation, String::from_utf8_lossy(&pattern).into_owned() + end, numbers)
}

fn with_numbers_for_months(text: &str) -> String {
    let months = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(' ').zip(1..);
    months.fold(text.to_owned(), |text, (name, number)| text.replace(name, &format!("{number:02}")))
}

/// Also cuts the name in three, around what has been added to the followed one.
fn relate<'n>(name: &'n str, followed: &str) -> Option<(Relation, [&'n str; 3])> {
    let is_numeric = |added: &str| {
        with_numbers_for_months(added).strip_prefix(['.', '-', '_']).is_some_and(|rest| {
            rest.starts_with(|c: char| c.is_ascii_digit())
                && rest.chars().all(|c| c.is_ascii_digit() || ".-_:+ TZ".contains(c))
        })
    };
    if let Some(added) = name.strip_prefix(followed) {
        let relation = if is_numeric(added) { Relation::Suffixed } else { Relation::Similar };
        return Some((relation, [&name[..followed.len()], added, ""]));
    }
    let (stem, extension) = followed.split_at(followed.rfind('.')?);
    let added = name.strip_prefix(stem)?.strip_suffix(extension).filter(|it| is_numeric(it))?;
    let is_dated = added.bytes().filter(u8::is_ascii_digit).count() >= 6;
    let relation = if is_dated { Relation::Dated } else { Relation::Similar };
    Some((relation, [&name[..stem.len()], added, &name[stem.len() + added.len()..]]))
}
