//! `low_pass`, `high_pass` and `band_pass`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Series, Step, bad_setting, number};
use crate::catalog::common::Stamped;
use crate::config::{Build, Effects, Problem, Rejected, StageType};
use crate::media::signal::Butterworth;
use crate::prelude::*;
use crate::record::{Field, Record, Text};

const ORDER: usize = 2;

/// The three differ only in their edges, and in how the filter is made from those.
macro_rules! filter_type {
    (#[$about:meta] $settings:ident = $make:ident { $(#[$help:meta] $edge:ident,)+ }) => {
        #[$about]
        ///
        /// It is a Butterworth filter for evenly spaced records. A null gives null, and is skipped.
        #[derive(Deserialize, JsonSchema)]
        pub(super) struct $settings {
            /// The field of numbers.
            field: Text,
            $(#[$help] $edge: f64,)+
            /// How many records there are in a unit of time. Frequencies are cycles in that unit,
            /// so hertz if it is a second. The default is 1.
            rate: Option<f64>,
            /// From 1 to 16. A higher order cuts more sharply, and lags and rings more. The default
            /// is 2.
            order: Option<usize>,
            /// The field that gets the result. The default is `field`.
            into: Option<Text>,
            /// Treats the records that agree in these fields as a series of their own.
            #[serde(default)]
            by: Vec<Text>,
            /// How many series there may be. A record that needs another is an error. The default
            /// is 10,000.
            max_keys: Option<usize>,
        }

        impl StageType for $settings {
            fn keys(&self) -> Option<&[Text]> {
                Some(&self.by)
            }

            fn effects(&self) -> Effects {
                let series = Series { field: &self.field, by: &self.by, max_keys: self.max_keys };
                series.effects().writing([self.into.as_ref().unwrap_or(&self.field)])
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                let (order, rate) = (self.order.unwrap_or(ORDER), self.rate.unwrap_or(1.0));
                let filter = Butterworth::$make(order, rate, $(self.$edge),+).map_err(bad_setting)?;
                let into = Field::new(self.into.as_ref().unwrap_or(&self.field).clone());
                let series = Series { field: &self.field, by: &self.by, max_keys: self.max_keys };
                series.build(cx, None, filter, Filtering { into })
            }
        }
    };
}

filter_type! {
    /// Smooths a field: keeps what changes more slowly than a frequency.
    LowPass = low_pass {
        /// The frequency at which the gain is 1/√2. It is under half of `rate`.
        cutoff,
    }
}

filter_type! {
    /// Takes the level and the drift out of a field: keeps what is faster than a frequency.
    HighPass = high_pass {
        /// The frequency at which the gain is 1/√2. It is under half of `rate`.
        cutoff,
    }
}

filter_type! {
    /// Keeps the part of a field that is between two frequencies.
    BandPass = band_pass {
        /// The lower frequency, at which the gain is 1/√2.
        low,
        /// The higher one. It is under half of `rate`.
        high,
    }
}

struct Filtering {
    into: Field,
}

impl Step for Filtering {
    type State = Butterworth;

    fn step(
        &mut self,
        filter: &mut Butterworth,
        value: f64,
        Stamped { mut record, .. }: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        self.into.set(&mut record, number(filter.filter(value)));
        out.emit(record);
        Ok(())
    }
}
