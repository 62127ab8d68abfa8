//! Naming the columns of a CSV file.

use super::CsvOptions;
use crate::data::formats::quote;
use crate::extend::{HashMap, HashSet};
use crate::record::{Names, Text};

/// The names that the pipeline has for columns: those with a type, and then the others.
#[derive(Clone, Default)]
pub(crate) struct KnownNames([Spellings; 2]);

#[derive(Clone, Default)]
struct Spellings {
    exact: HashSet<String>,
    by_lower_case: HashMap<String, String>,
}

impl KnownNames {
    pub fn new<'n>(
        typed: impl Iterator<Item = &'n str>,
        others: impl Iterator<Item = &'n str>,
    ) -> Self {
        let spellings = |names: Vec<&str>| Spellings {
            exact: names.iter().map(|&name| name.to_owned()).collect(),
            by_lower_case: names
                .iter()
                .map(|&name| (name.to_lowercase(), name.to_owned()))
                .collect(),
        };
        Self([typed.collect(), others.collect()].map(spellings))
    }

    pub(super) fn has(&self, cell: &str) -> bool {
        self.spelling_of(cell).is_some()
    }

    /// The known name that this is but for case.
    fn spelling_of(&self, cell: &str) -> Option<&str> {
        let lower = cell.to_lowercase();
        let known =
            self.0.iter().find_map(|it| it.exact.get(cell).or(it.by_lower_case.get(&lower)));
        known.map(String::as_str)
    }
}

/// A name for each cell of the header, and a name that was there twice and has been numbered.
pub(super) fn names(
    cells: &[String],
    options: &CsvOptions,
) -> Result<(Names, Option<Text>), String> {
    let present: HashSet<_> = cells.iter().map(|cell| cell.trim()).collect();
    let spelled = |cell: &String| match options.known.spelling_of(cell.trim()) {
        Some(known) if !present.contains(known) => Text::from(known),
        _ => cell.trim().into(),
    };
    let written: Vec<_> = cells.iter().map(spelled).collect();
    // How often each is there, and the last number that it was given.
    let mut uses = HashMap::<&str, (usize, usize)>::default();
    written.iter().for_each(|name| uses.entry(name).or_default().0 += 1);
    let (mut names, mut repeated) = (Vec::new(), None);
    for (index, name) in written.iter().enumerate() {
        let (count, number) = uses.entry(name).or_default();
        *number += 1;
        let mut unique = match *count {
            _ if name.is_empty() => format!("column_{}", index + 1),
            1 => {
                names.push(name.clone());
                continue;
            }
            _ if options.known.has(name) && (options.keep_as_hint || options.reads(name)) => {
                return Err(format!(
                    "the header has {} twice. Rename one, or give all names in `columns`",
                    quote(name)
                ));
            }
            // Neither keeps the name, so that nothing takes the one for the other.
            _ => {
                repeated = Some(name.clone());
                format!("{name}_{number}")
            }
        };
        while present.contains(&*unique) {
            unique.push('_');
        }
        names.push(unique.into());
    }
    let names =
        Names::new(names).map_err(|twice| format!("{twice}. Give all names in `columns`"))?;
    Ok((names, repeated))
}
