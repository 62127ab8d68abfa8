//! `spectrum`.

use super::series::{Plain, bad_setting, number, with_series};
use crate::catalog::common::{Keys, distinct};
use crate::config::{Build, Effects, Passes, Problem, StageType};
use crate::media::signal::SpectrumAnalyzer;
use crate::record::Text;

with_series! {
    /// Emits how strong each frequency is in each run of so many evenly spaced records.
    ///
    /// A result has the fields of `by`, `peak_frequency`, `peak_amplitude`, `resolution` and the array
    /// `amplitudes`, whose nth value is for n times `resolution`. The mean is taken off, and a Hann
    /// window applied. A run that a null or the end of the input cuts short gives no result.
    struct Spectra {
        /// How many records a spectrum covers, from 4 to 1,048,576.
        size: usize,
        /// Starts a run this often, so that they overlap. The default is `size`.
        step: Option<usize>,
        /// How many records there are in a unit of time. Frequencies are cycles in that unit, so hertz
        /// if it is a second. The default is 1.
        rate: Option<f64>,
        /// The field that gets the array. The default is `amplitudes`.
        into: Option<Text>,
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
        let keys = Keys::new(&self.by);
        let step = Plain::new(true, move |analyzer: &mut SpectrumAnalyzer, value, stamped| {
            let spectrum = analyzer.push(value)?;
            let measures = [spectrum.peak_frequency, spectrum.peak_amplitude, spectrum.resolution];
            let values = keys.values(&stamped.key).iter().cloned().chain(measures.map(number));
            Some(names.record(values.chain([spectrum.amplitudes.into()]).collect()))
        });
        self.series().build(cx, format_args!("runs of {}", self.size), None, analyzer, step)
    }
}
