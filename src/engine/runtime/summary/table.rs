//! A summary as text.

use std::fmt;

use super::Summary;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths = self.stages.iter().map(|stage| stage.name().chars().count());
        let width = lengths.max().unwrap_or(0).max("stage".len());
        write!(
            f,
            "{:width$} {:>12} {:>12} {:>8} {:>8}",
            "stage", "in", "out", "errors", "dropped"
        )?;
        writeln!(f, " {:>5} {:>7} {:>7}", "busy", "starved", "blocked")?;
        for stage in &self.stages {
            let percent = |time| format!("{:.0}%", 100.0 * stage.share(time));
            write!(
                f,
                "{:width$} {:>12} {:>12}",
                stage.name(),
                stage.items_in(),
                stage.items_out()
            )?;
            write!(
                f,
                " {:>8} {:>8} {:>5}",
                stage.errors(),
                stage.dropped(),
                percent(stage.busy())
            )?;
            writeln!(f, " {:>7} {:>7}", percent(stage.starved()), percent(stage.blocked()))?;
        }
        write!(f, "bottleneck: {}", self.bottleneck().map_or("none", |stage| stage.name()))
    }
}
