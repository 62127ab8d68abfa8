//! Tapping a pipe whose item type is one that can be shown.

use std::time::Duration;

use serde::Serialize;
use teejoin::media::{Array, Image};
use teejoin::record::Value;
use teejoin::{RunHandle, Tap};

use crate::sample::Secrets;

pub(crate) struct Ask<'a> {
    pub run: &'a RunHandle,
    pub pipe: &'a str,
    pub period: Duration,
    pub most: usize,
    pub secrets: &'a Secrets,
}

impl Ask<'_> {
    fn tap<T: Send + 'static>(&self, show: fn(&Secrets, &T) -> Value) -> Option<Tap<Vec<Value>>> {
        let secrets = self.secrets.clone();
        self.run
            .tap_bursts(self.pipe, self.period, self.most, move |item| show(&secrets, item))
            .ok()
    }
}

type Viewer = fn(&Ask<'_>) -> Option<Tap<Vec<Value>>>;

/// The item types that can be shown.
pub(crate) struct Viewers(Vec<Viewer>);

impl Viewers {
    pub fn stock() -> Self {
        let mut all = Self(vec![
            |ask| ask.tap(Secrets::shown_record),
            |ask| ask.tap(Secrets::shown),
            |ask| ask.tap(|secrets, image: &Image| secrets.shown(&image.clone().into())),
            |ask| ask.tap(|secrets, array: &Array| secrets.shown(&array.clone().into())),
        ]);
        macro_rules! add {
            ($($item:ty),+) => { $(all.add::<$item>();)+ };
        }
        add!(String, &'static str, bool, i32, i64, u32, u64, usize, f32, f64, Vec<f32>, Vec<f64>);
        all
    }

    pub fn add<T: Serialize + Send + 'static>(&mut self) {
        self.0.push(|ask| {
            ask.tap(|secrets, item: &T| {
                let value = serde_json::to_vec(item).and_then(|json| serde_json::from_slice(&json));
                secrets.shown(&value.unwrap_or_else(|error| error.to_string().into()))
            })
        });
    }

    pub fn tap(&self, ask: &Ask<'_>) -> Option<Tap<Vec<Value>>> {
        self.0.iter().find_map(|viewer| viewer(ask))
    }
}
