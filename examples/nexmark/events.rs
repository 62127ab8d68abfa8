//! The people, auctions and bids of NEXMark (Tucker, Tufte, Papadimos and Maier, 2002), from a seed.
//!
//! Of each 50 events, one is a person, three are auctions and the rest are bids.

use std::io::{self, BufWriter, Write};
use std::path::Path;

/// 2015-07-15, in milliseconds.
const START: u64 = 1_436_918_400_000;
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const CITIES: [&str; 5] = ["Bend", "Boise", "Kent", "Phoenix", "Redmond"];

#[derive(Clone, Copy)]
pub struct Events {
    pub seed: u64,
    pub count: u64,
    /// Of event time.
    pub per_second: u64,
    /// The bids are dealt out to so many files.
    pub bid_files: usize,
    /// How many milliseconds an event may be behind a later one in its file.
    pub disorder: u64,
}

impl Events {
    /// Writes `people.jsonl`, `auctions.jsonl` and `bids-N.jsonl`. Only their order depends on
    /// `bid_files` and `disorder`.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let [mut random, mut order] = [0, 1].map(|it| fastrand::Rng::with_seed(self.seed * 2 + it));
        let mut files = vec![Vec::new(); 2 + self.bid_files];
        let (mut people, mut auctions) = (0_u64, 0_u64);
        for event in 0..self.count {
            let time = START + event * 1000 / self.per_second;
            // Half go to the newest, so that some are hot.
            let mut recent = |last: u64| last - random.u64(..last.min(100)) * random.u64(..2);
            let (file, fields) = match event % 50 {
                0 => {
                    people += 1;
                    let (city, state) = (CITIES[random.usize(..5)], STATES[random.usize(..6)]);
                    (
                        0,
                        format!(
                            r#""id":{people},"name":"person {people}","city":"{city}","state":"{state}""#
                        ),
                    )
                }
                1..=3 => {
                    auctions += 1;
                    let (seller, category) = (recent(people), random.u8(10..15));
                    let expires = time + random.u64(1..20_000);
                    (
                        1,
                        format!(
                            r#""id":{auctions},"seller":{seller},"category":{category},"expires":{expires}"#
                        ),
                    )
                }
                _ => {
                    let (auction, bidder, price) =
                        (recent(auctions), recent(people), random.u32(1..5000));
                    let fields =
                        format!(r#""auction":{auction},"bidder":{bidder},"price":{price}"#);
                    (2 + order.usize(..self.bid_files), fields)
                }
            };
            files[file].push((
                time + order.u64(..=self.disorder),
                format!(r#"{{{fields},"time":{time}}}"#),
            ));
        }
        let names = ["people".into(), "auctions".into()].into_iter();
        for (name, mut lines) in names.chain((0..).map(|at| format!("bids-{at}"))).zip(files) {
            lines.sort_by_key(|(arrival, _)| *arrival);
            let mut file =
                BufWriter::new(std::fs::File::create(folder.join(format!("{name}.jsonl")))?);
            lines.iter().try_for_each(|(_, line)| writeln!(file, "{line}"))?;
            file.flush()?;
        }
        Ok(())
    }
}
