//! `spectrum`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Series, Step, bad_setting, number};
use crate::catalog::common::{Keys, Stamped, distinct};
use crate::config::{Build, Effects, Passes, Problem, Rejected, StageType};
use crate::media::signal::SpectrumAnalyzer;
use crate::prelude::*;
use crate::record::{Names, Record, Text};

/// Emits how strong each frequency is in each run of so many evenly spaced records.
///
/// A result has the fields of `by`, `peak_frequency`, `peak_amplitude`, `resolution` and the array
/// `amplitudes`, whose nth value is for n times `resolution`. The mean is taken off, and a Hann
/// window applied. A run that a null or the end of the input cuts short gives no result.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Spectra {
    /// The field of numbers.
    field: Text,
    /// How many records a spectrum covers, from 4 to 1,048,576.
    size: usize,
    /// Starts a run this often, so that they overlap. The default is `size`.
    step: Option<usize>,
    /// How many records there are in a unit of time. Frequencies are cycles in that unit, so hertz
    /// if it is a second. The default is 1.
    rate: Option<f64>,
    /// The field that gets the array. The default is `amplitudes`.
    into: Option<Text>,
    /// Treats the records that agree in these fields as a series of their own.
    #[serde(default)]
    by: Vec<Text>,
    /// How many series there may be. A record that needs another is an error. The default is 10,000.
    max_keys: Option<usize>,
}

impl Spectra {
    fn series(&self) -> Series<'_> {
        Series { field: &self.field, by: &self.by, max_keys: self.max_keys }
    }
}

impl StageType for Spectra {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        self.series().effects().passing(Passes::Nothing)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (step, rate) = (self.step.unwrap_or(self.size), self.rate.unwrap_or(1.0));
        let analyzer = SpectrumAnalyzer::new(self.size, step, rate).map_err(bad_setting)?;
        let into = self.into.as_deref().unwrap_or("amplitudes");
        let own = ["peak_frequency", "peak_amplitude", "resolution", into];
        distinct("into", own)?;
        let names = distinct("by", self.by.iter().map(Text::as_ref).chain(own))?;
        self.series().build(cx, None, analyzer, Analyzing { names, keys: Keys::new(&self.by) })
    }
}

struct Analyzing {
    names: Names,
    keys: Keys,
}

impl Step for Analyzing {
    type State = SpectrumAnalyzer;

    fn step(
        &mut self,
        analyzer: &mut SpectrumAnalyzer,
        value: f64,
        stamped: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        if let Some(spectrum) = analyzer.push(value) {
            let measures = [spectrum.peak_frequency, spectrum.peak_amplitude, spectrum.resolution];
            let keys = self.keys.values(&stamped.key).iter().cloned();
            let values = keys.chain(measures.map(number)).chain([spectrum.amplitudes.into()]);
            out.emit(self.names.record(values.collect()));
        }
        Ok(())
    }

    fn holds_values(&self) -> bool {
        true
    }
}
