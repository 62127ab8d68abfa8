//! Random small jobs of filter, join and group give what DuckDB gives. `.ci/duckdb` installs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use teejoin::record::Decimal;
use tempfile::TempDir;

use crate::kit::*;

const JOBS: u64 = 150;
const NULL: &str = "n/a";

/// Its name, its type in a file and in SQL, and its values. There are few, so that keys meet.
type Column = (&'static str, &'static str, &'static str, &'static [&'static str]);

const COLUMNS: [Column; 5] = [
    ("n", "int", "BIGINT", &["-3", "0", "1", "2", "10", "9007199254740992", "9007199254740993"]),
    (
        "price",
        "decimal",
        "DECIMAL(30,3)",
        &["-0.005", "0.10", "0.1", "0.2", "1.00", "2", "19.90", "9007199254740992.001"],
    ),
    ("word", "text", "VARCHAR", &["a", "A", "b", "é", "1", "01", "z z"]),
    ("day", "date", "DATE", &["0001-01-01", "1969-12-31", "2020-02-29", "9999-12-31"]),
    ("due", "date", "DATE", &["1969-12-31", "2020-02-29", "2020-03-01"]),
];
/// Those that can be compared.
const PAIRS: [(&str, &str); 6] = [
    ("n", "n"),
    ("price", "price"),
    ("n", "price"),
    ("word", "word"),
    ("day", "day"),
    ("day", "due"),
];

/// One job, as the stages of a file and as a query.
struct Job {
    random: Rng,
    stages: Vec<String>,
    sql: String,
    columns: Vec<String>,
}

impl Job {
    fn new(seed: u64, folder: &Path) -> Self {
        let columns = COLUMNS.map(|column| column.0.to_owned()).into();
        let mut job =
            Self { random: Rng::with_seed(seed), stages: vec![], sql: String::new(), columns };
        job.sql = job.read(&folder.join(format!("{seed}-left.csv")));
        if job.random.bool() {
            job.join(&folder.join(format!("{seed}-right.csv")));
        }
        if job.random.bool() {
            job.filter();
        }
        if job.random.u8(..3) > 0 {
            job.group();
        }
        job
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        *self.random.choice(all).unwrap()
    }

    /// `a_` begins the names of the fields that a join has added.
    fn field(&mut self, among: &[&str]) -> String {
        let fits = |name: &&String| among.contains(&name.trim_start_matches("a_"));
        self.random.choice(self.columns.iter().filter(fits).collect::<Vec<_>>()).unwrap().clone()
    }

    fn then(&mut self, settings: String) {
        self.stages.push(format!("inputs: [s{}], {settings}", self.stages.len() - 1));
    }

    /// Makes a table, adds its reader, and gives its query.
    fn read(&mut self, path: &Path) -> String {
        let mut text = COLUMNS.map(|column| column.0).join(",") + "\n";
        for _ in 0..self.pick(&[0, 1, 8, 8, 30, 30]) {
            let cell = |it: Column| if self.random.u8(..6) == 0 { NULL } else { self.pick(it.3) };
            text += &(COLUMNS.map(cell).join(",") + "\n");
        }
        fs::write(path, text).unwrap();
        let types = COLUMNS.map(|(name, kind, ..)| format!("{name}: {kind}")).join(", ");
        self.stages
            .push(format!("type: read_csv, path: {path:?}, nulls: [{NULL}], types: {{ {types} }}"));
        let types = COLUMNS.map(|(name, _, kind, _)| format!("'{name}': '{kind}'")).join(", ");
        let options = format!("auto_detect = false, header = true, nullstr = '{NULL}'");
        format!("FROM read_csv('{}', {options}, columns = {{ {types} }})", path.display())
    }

    fn join(&mut self, path: &Path) {
        let table = self.read(path);
        let mut keys = vec![self.pick(&PAIRS), self.pick(&PAIRS)];
        if self.random.bool() || keys[0].0 == keys[1].0 || keys[0].1 == keys[1].1 {
            keys.pop();
        }
        let (unmatched, kind) = self.pick(&[("drop", "INNER"), ("keep", "LEFT")]);
        let (by, table_by): (Vec<_>, Vec<_>) = keys.iter().copied().unzip();
        self.stages.push(format!(
            "type: lookup_join, inputs: {{ in: [s0], table: [s1] }}, by: {by:?}, \
             table_by: {table_by:?}, prefix: a_, unmatched: {unmatched}, duplicates: all"
        ));
        let added =
            || COLUMNS.iter().map(|column| column.0).filter(|name| !table_by.contains(name));
        self.columns.extend(added().map(|name| format!("a_{name}")));
        let added = list(added().map(|name| format!("r.{name} AS a_{name}")));
        let on: Vec<_> = keys.iter().map(|(left, right)| format!("l.{left} = r.{right}")).collect();
        let (left, on) = (&self.sql, on.join(" AND "));
        self.sql = format!("SELECT l.*, {added} FROM ({left}) l {kind} JOIN ({table}) r ON {on}");
    }

    fn filter(&mut self) {
        let (left, right) = self.pick(&PAIRS);
        let (left, right) = (self.field(&[left]), self.field(&[right]));
        let operator = self.pick(&["==", "!=", "<", "<=", ">", ">="]);
        let literal = match left.trim_start_matches("a_") {
            _ if self.random.bool() => None,
            "n" => Some(self.pick(&["1", "1.5", "9007199254740993"])),
            "price" => Some(self.pick(&["1", "0.1", "19.9"])),
            "word" => Some("\"a\""),
            _ => None,
        };
        let (script, sql) = match literal {
            Some(literal) => (literal.to_owned(), literal.replace('"', "'")),
            None => (format!("r.{right}"), right.clone()),
        };
        let known = format!("r.{left} != () && r.{right} != ()");
        self.then(format!("type: filter, when: '{known} && r.{left} {operator} {script}'"));
        self.sql =
            format!("FROM ({}) WHERE {right} IS NOT NULL AND {left} {operator} {sql}", self.sql);
    }

    fn group(&mut self) {
        let all = COLUMNS.map(|column| column.0);
        let mut by: Vec<_> = (0..self.random.u8(..3)).map(|_| self.field(&all)).collect();
        by.dedup();
        let (numbers, ordered) = (["n", "price"], ["n", "price", "day"]);
        let calls = [
            ("count", &all[..]),
            ("sum", &numbers),
            ("min", &ordered),
            ("max", &ordered),
            ("mean", &numbers),
        ]
        .map(|(function, among)| (function, format!("{function}({})", self.field(among))));
        let fields = list(calls.iter().map(|(name, call)| format!("{name}: {call}")));
        self.then(format!("type: aggregate, by: {by:?}, fields: {{ records: count(), {fields} }}"));
        // The sum of no values is 0 here, and null in SQL.
        let results = calls.iter().map(|(name, call)| match *name {
            "sum" => format!("coalesce({call}, 0) AS sum"),
            _ => format!("{call} AS {name}"),
        });
        let results = list(by.iter().cloned().chain(["count(*) AS records".into()]).chain(results));
        self.sql = format!("SELECT {results} FROM ({}) GROUP BY ALL", self.sql);
        self.columns =
            by.into_iter().chain(["records".into()]).chain(calls.map(|it| it.0.into())).collect();
    }

    fn file(&self) -> PipelineFile {
        let mut stages: Vec<_> =
            self.stages.iter().enumerate().map(|(at, it)| format!("s{at}: {{ {it} }}")).collect();
        stages.push(format!("out: {{ type: output, inputs: [s{}] }}", stages.len() - 1));
        file(&format!("\n  {}", stages.join("\n  ")))
    }

    /// Each row without its mean, which is not exact, and that mean. They are sorted.
    fn rows(&self, json: impl Iterator<Item: AsRef<str>>) -> Vec<(Vec<String>, Option<f64>)> {
        let row = |mut record: Record| {
            let mean = record.remove("mean").and_then(|mean| cell("mean", &mean).parse().ok());
            let names = self.columns.iter().filter(|name| *name != "mean");
            assert_eq!(names.clone().count(), record.values().len(), "{record}\n{}", self.file());
            (names.map(|name| cell(name, record.get(name).unwrap())).collect::<Vec<_>>(), mean)
        };
        let mut rows: Vec<_> = json.map(|json| row(record(json.as_ref()))).collect();
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        rows
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// One spelling for equal values. DuckDB's come as text, which keeps their digits.
fn cell(name: &str, value: &Value) -> String {
    let text = value.as_text().map_or_else(|| value.to_string(), str::to_owned);
    match text.parse::<Decimal>() {
        Ok(number) if !name.ends_with("word") => number.round(30).unwrap().to_string(),
        _ => text,
    }
}

#[tokio::test]
#[ignore = "needs DuckDB, which .ci/duckdb installs"]
async fn random_jobs_agree_with_duckdb() {
    let folder = TempDir::new().unwrap();
    let first: u64 = std::env::var("TEEJOIN_SEED").map_or(0, |seed| seed.parse().unwrap());
    let jobs = (first..first + JOBS).map(|seed| (seed, Job::new(seed, folder.path())));
    let jobs: Vec<_> = jobs.collect();
    let queries = jobs.iter().map(|(seed, Job { sql, .. })| {
        format!("COPY (SELECT COLUMNS(*)::VARCHAR FROM ({sql})) TO '{seed}.json';\n")
    });
    fs::write(folder.path().join("all.sql"), queries.collect::<Vec<_>>().concat()).unwrap();
    let duckdb = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/servers/duckdb"))
        .args(["-bail", "-f", "all.sql"])
        .current_dir(&folder)
        .output()
        .expect("no DuckDB: run .ci/duckdb");
    assert!(duckdb.status.success(), "{}", String::from_utf8_lossy(&duckdb.stderr));

    let mut compared = 0;
    for (seed, job) in jobs {
        let about = format!("TEEJOIN_SEED={seed}\n{}{}", job.file(), job.sql);
        let (ours, _) = run(&job.file()).await.unwrap_or_else(|error| panic!("{error}\n{about}"));
        let theirs = fs::read_to_string(folder.path().join(format!("{seed}.json"))).unwrap();
        let (ours, theirs) = (job.rows(ours.iter()), job.rows(theirs.lines()));
        assert_eq!(ours.len(), theirs.len(), "{about}");
        compared += ours.len();
        for ((row, mean), (their_row, their_mean)) in ours.into_iter().zip(theirs) {
            assert_eq!(row, their_row, "{about}");
            let is_near = |(a, b): (f64, f64)| (a - b).abs() <= 1e-12 * b.abs();
            let means_agree = mean.zip(their_mean).map_or(mean == their_mean, is_near);
            assert!(means_agree, "{mean:?} is not {their_mean:?} for {row:?}\n{about}");
        }
    }
    assert!(compared > JOBS as usize, "the jobs gave only {compared} rows");
}
