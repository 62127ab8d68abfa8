//! Where rows go, and the statement that puts them there. Names are quoted, and values are bound.

use serde::{Deserialize, Serialize};

use crate::extend::HashSet;

/// The server takes 65,535, but some poolers and older clients count in a signed 16-bit number.
const MOST_PARAMETERS: usize = i16::MAX as usize;
/// The server would cut a longer name short, and so might write to another table.
const LONGEST_NAME: usize = 63;
const MOST_COLUMNS: usize = 1_600;

/// A table to [insert](crate::Flow::insert_postgres) into. A name converts into one.
///
/// Names are taken exactly: case matters, and a dot is part of the name.
///
/// ```
/// let table = teejoin::connect::postgres::Table::new("orders").schema("shop").upsert(["id"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Table {
    schema: Option<String>,
    name: String,
    conflict: Conflict,
    replaces: bool,
}

#[derive(Clone, Debug)]
enum Conflict {
    Fail,
    Ignore,
    Update(Vec<String>),
}

impl Table {
    /// The table of this name on the search path. A row that repeats a unique key is an error.
    pub fn new(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into(), conflict: Conflict::Fail, replaces: false }
    }

    /// Sets the table's schema.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// Leaves out a row that repeats a unique key, so that a row delivered twice is stored once.
    pub fn ignore_conflicts(self) -> Self {
        Self { conflict: Conflict::Ignore, ..self }
    }

    /// Makes a row replace the other columns of the row with the same `key`, which needs a unique
    /// index. The last row wins, within a batch too.
    pub fn upsert(self, key: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { conflict: Conflict::Update(key.into_iter().map(Into::into).collect()), ..self }
    }

    /// Has the new rows take the place of all the old ones, in one commit when the run has
    /// succeeded. Until then readers see the old rows, and other writers wait.
    ///
    /// It is for a job with an end, so checkpoints cannot pass the stage. A lost connection fails
    /// the run.
    pub fn replace(self) -> Self {
        Self { replaces: true, ..self }
    }

    pub(crate) fn quoted_name(&self) -> String {
        self.schema.iter().chain([&self.name]).map(quoted).collect::<Vec<_>>().join(".")
    }
}

impl From<&str> for Table {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Table {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// An `INSERT` for any number of rows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Template {
    before: String,
    width: usize,
    after: String,
}

impl Template {
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn size(&self) -> usize {
        self.before.len() + self.after.len()
    }

    pub fn sql(&self, rows: usize) -> String {
        let row = |row| {
            let numbers = (1..=self.width).map(|column| row * self.width + column);
            format!("({})", list(numbers.map(|number| format!("${number}"))))
        };
        [&*self.before, &list((0..rows).map(row)), &self.after].concat()
    }

    /// A statement to plan and not to run, which needs no parameters.
    pub fn sample_sql(&self) -> String {
        format!("{}({}){}", self.before, vec!["NULL"; self.width].join(","), self.after)
    }
}

/// A table, and the columns that are filled.
pub(super) struct Insertion {
    table: Table,
    columns: Vec<String>,
}

impl Insertion {
    pub fn new(table: Table, columns: &[&str]) -> Self {
        Self { table, columns: columns.iter().map(ToString::to_string).collect() }
    }

    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let names = self.table.schema.iter().chain([&self.table.name]).chain(&self.columns);
        for name in names {
            if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains('\0') {
                faults.push(format!("the name {name:?} must be 1 to {LONGEST_NAME} bytes, no NUL"));
            }
        }
        if !(1..=MOST_COLUMNS).contains(&self.columns.len()) {
            faults.push(format!("there must be 1 to {MOST_COLUMNS} columns"));
        }
        let mut seen = HashSet::default();
        let repeated = self.columns.iter().filter(|&column| !seen.insert(column));
        faults.extend(repeated.map(|column| format!("the column {column:?} is named twice")));
        if let Conflict::Update(key) = &self.table.conflict {
            faults.extend(key.is_empty().then(|| "`upsert` needs a key column".to_string()));
            let strangers = key.iter().filter(|column| !self.columns.contains(column));
            faults.extend(strangers.map(|key| format!("the key {key:?} is not among the columns")));
        }
        faults
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn most_rows(&self) -> usize {
        MOST_PARAMETERS / self.width()
    }

    pub fn target(&self) -> String {
        self.table.quoted_name()
    }

    pub fn handles_conflicts(&self) -> bool {
        !matches!(self.table.conflict, Conflict::Fail)
    }

    pub fn replaces(&self) -> bool {
        self.table.replaces
    }

    pub fn template(&self) -> Template {
        let columns = list(self.columns.iter().map(quoted));
        let before = format!("INSERT INTO {} ({columns}) VALUES ", self.target());
        Template { before, width: self.width(), after: self.on_conflict() }
    }

    fn on_conflict(&self) -> String {
        let key = match &self.table.conflict {
            Conflict::Fail => return String::new(),
            Conflict::Ignore => return " ON CONFLICT DO NOTHING".into(),
            Conflict::Update(key) => key,
        };
        let others = self.columns.iter().filter(|column| !key.contains(column)).map(quoted);
        let updates = list(others.map(|column| format!("{column} = EXCLUDED.{column}")));
        let action = if updates.is_empty() { "NOTHING" } else { "UPDATE SET " };
        format!(" ON CONFLICT ({}) DO {action}{updates}", list(key.iter().map(quoted)))
    }
}

fn quoted(name: impl AsRef<str>) -> String {
    format!("\"{}\"", name.as_ref().replace('"', "\"\""))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}
