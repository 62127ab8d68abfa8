//! Random chains of operators give what plain iterators give.

use std::collections::HashMap;

use fastrand::Rng;
use teejoin::stages::{BatchLimits, Throttle};

use crate::support::*;

/// An operator and its model, each with a setting from 1 to 6.
type Operator = (&'static str, fn(Flow<u64>, usize) -> Flow<u64>, fn(Vec<u64>, usize) -> Vec<u64>);

/// For operators that `Flow` and `Iterator` spell alike.
macro_rules! alike {
    (|$k:pat_param| $($calls:tt)*) => {
        (stringify!($($calls)*), |f, $k| f$($calls)*, |v, $k| v.into_iter()$($calls)*.collect())
    };
}

fn digest(items: &[u64]) -> u64 {
    items.iter().fold(0, |digest, n| (digest * 31 + n + 1) % 101)
}

fn unique_among_recent(mut items: Vec<u64>, max_keys: usize) -> Vec<u64> {
    let mut recent = Vec::new();
    items.retain(|n| {
        let known = recent.contains(&(n % 7));
        recent.retain(|key| *key != n % 7);
        recent.insert(0, n % 7);
        recent.truncate(max_keys);
        !known
    });
    items
}

fn without_runs(mut items: Vec<u64>, width: usize) -> Vec<u64> {
    items.dedup_by_key(|n| *n / width as u64);
    items
}

/// Batches of at most `size` items and 12 bytes for each of 3 keys, 2 of them open at a time.
fn batches_by_key(items: Vec<u64>, size: usize) -> Vec<u64> {
    let bytes = |batch: &[u64]| batch.iter().map(|n| n % 14).sum::<u64>();
    // Each with the position of its first item, in the order of their last.
    let mut open: Vec<(usize, Vec<u64>)> = Vec::new();
    let mut sent = Vec::new();
    for (position, n) in items.into_iter().enumerate() {
        let found = open.iter().position(|(_, batch)| batch[0] % 3 == n % 3);
        let (mut first, mut batch) = found.map_or((position, Vec::new()), |at| open.remove(at));
        if !batch.is_empty() && bytes(&batch) + n % 14 > 12 {
            sent.push(std::mem::take(&mut batch));
            first = position;
        }
        batch.push(n);
        if batch.len() == size || bytes(&batch) >= 12 {
            sent.push(batch);
        } else {
            open.push((first, batch));
        }
        if open.len() > 2 {
            sent.push(open.remove(0).1);
        }
    }
    open.sort();
    sent.extend(open.into_iter().map(|(_, batch)| batch));
    sent.iter().map(|batch| batch[0] % 3 + digest(batch)).collect()
}

const OPERATORS: &[Operator] = &[
    alike!(|k| .filter_map(move |n| n.checked_sub(k as u64))),
    alike!(|_| .inspect(|n| assert!(*n < u64::MAX))),
    alike!(|_| .enumerate().map(|(index, n)| index as u64 ^ n)),
    alike!(|k| .skip(k - 1)),
    alike!(|k| .step_by(k)),
    alike!(|k| .take(k * 20)),
    alike!(|k| .take_while(move |n| *n != 13 * k as u64)),
    alike!(|k| .scan(0, move |sum, n| {
        *sum += n;
        (*sum < 500 * k as u64).then_some(*sum % 17)
    })),
    (
        "flatten",
        |f, _| f.map(|n| 0..n % 4).flatten(),
        |v, _| v.iter().flat_map(|n| 0..n % 4).collect(),
    ),
    (
        "flat_map_stream",
        |f, _| f.flat_map_stream(|n| stream::iter(n..n + n % 3)),
        |v, _| v.into_iter().flat_map(|n| n..n + n % 3).collect(),
    ),
    (
        "repeat",
        |f, k| f.repeat(k % 3 + 1),
        |v, k| v.iter().flat_map(|n| vec![*n; k % 3 + 1]).collect(),
    ),
    ("dedup", |f, _| f.dedup(), |v, _| without_runs(v, 1)),
    ("dedup_by_key", |f, k| f.dedup_by_key(move |n| n / k as u64), without_runs),
    ("unique_by_key", |f, k| f.unique_by_key(k, |n| n % 7), unique_among_recent),
    ("sample", |f, k| f.sample(1.0, k as u64), |v, _| v),
    ("delay_until_end", |f, _| f.delay_until_end(), |v, _| v),
    ("delay", |f, k| f.delay(MILLI, k * 8), |v, _| v),
    ("throttle", |f, k| f.throttle(Throttle::new(k * 50, MILLI).burst(k)), |v, _| v),
    ("idle_timeout", |f, _| f.idle_timeout(HOUR), |v, _| v),
    (
        "batch",
        |f, k| f.batch(k, Duration::MAX).map(|batch| digest(&batch)),
        |v, k| v.chunks(k).map(digest).collect(),
    ),
    (
        "batch_by_key",
        |f, k| {
            let limits = BatchLimits::new(k, Duration::MAX).max_bytes(12, |n| (n % 14) as usize);
            f.batch_by_key(limits, 2, |n| n % 3).map(|(key, batch)| key + digest(&batch))
        },
        batches_by_key,
    ),
];

/// Every operator starts some of the chains, so each sees a whole input.
async fn random_chains_match_their_models(seeds: std::ops::Range<usize>) {
    for seed in seeds {
        let mut random = Rng::with_seed(seed as u64);
        let length = if seed % 16 == 0 { 0 } else { random.usize(..200) };
        let input: Vec<_> = (0..length).map(|_| random.u64(..15)).collect();
        let mut chain = vec![(OPERATORS[seed % OPERATORS.len()], random.usize(1..=6))];
        for _ in 0..random.usize(..5) {
            chain.push((*random.choice(OPERATORS).unwrap(), random.usize(1..=6)));
        }
        let names: Vec<_> = chain.iter().map(|((name, ..), k)| (name, k)).collect();
        let expected = chain.iter().fold(input.clone(), |v, ((.., model), k)| model(v, *k));
        let mut by_key = HashMap::new();
        expected.iter().for_each(|n| *by_key.entry(n % 5).or_insert(0) += 1);
        let combine = |a, b| digest(&[a, b]);

        for p in pipelines() {
            let flow = chain.iter().fold(p.iter(input.clone()), |f, ((_, add, _), k)| add(f, *k));
            let [all, count, keyed, reduced] = flow.broadcast();
            let (all, count) = (all.collect::<Vec<_>>(), count.count());
            let (keyed, reduced) = (keyed.count_by_key(|n| n % 5), reduced.reduce(combine));
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), expected, "seed {seed}: {names:?}");
            assert_eq!(count.get().unwrap(), expected.len() as u64);
            assert_eq!(keyed.get().unwrap(), by_key);
            assert_eq!(reduced.get().unwrap(), expected.iter().copied().reduce(combine));
        }
    }
}

on_a_paused_clock! {
    async fn random_chains_match_their_models_on_one_thread() {
        random_chains_match_their_models(0..126).await;
    }
}

on_two_workers! {
    async fn random_chains_match_their_models_on_two_workers() {
        random_chains_match_their_models(126..168).await;
    }
}
