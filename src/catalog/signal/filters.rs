//! `low_pass`, `high_pass` and `band_pass`.

use super::series::{Plain, bad_setting, number, with_series};
use crate::config::{Build, Effects, Problem, StageType};
use crate::media::signal::Butterworth;
use crate::record::{Field, Text};

const ORDER: usize = 2;

/// The three differ only in their edges, and in how the filter is made from those.
macro_rules! filter_type {
    (#[$about:meta] $settings:ident = $make:ident { $(#[$help:meta] $edge:ident,)+ }) => {
        with_series! {
            #[$about]
            ///
            /// It is a Butterworth filter for evenly spaced records. A null gives null, and is skipped.
            struct $settings {
                $(#[$help] $edge: f64,)+
                /// How many records there are in a unit of time. Frequencies are cycles in that unit,
                /// so hertz if it is a second. The default is 1.
                rate: Option<f64>,
                /// From 1 to 16. A higher order cuts more sharply, and lags and rings more. The default
                /// is 2.
                order: Option<usize>,
                /// The field that gets the result. The default is `field`.
                into: Option<Text>,
            }
        }

        impl StageType for $settings {
            fn keys(&self) -> Option<&[Text]> {
                Some(&self.by)
            }

            fn effects(&self) -> Effects {
                self.series().effects().writing([self.into.as_ref().unwrap_or(&self.field)])
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                let (order, rate) = (self.order.unwrap_or(ORDER), self.rate.unwrap_or(1.0));
                let filter = Butterworth::$make(order, rate, $(self.$edge),+).map_err(bad_setting)?;
                let mut into = Field::new(self.into.as_ref().unwrap_or(&self.field).clone());
                let step = Plain::new(false, move |filter: &mut Butterworth, value, mut stamped| {
                    into.set(&mut stamped.record, number(filter.filter(value)));
                    Some(stamped.record)
                });
                self.series().build(cx, format_args!("`{}` of order {order}", stringify!($make)), None, filter, step)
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
