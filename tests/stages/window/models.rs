//! Windows over seeded random items, compared with plain models.

use std::collections::BTreeMap;

use super::*;

/// A window's end, key, start and sorted items.
type Closed = (u64, u64, u64, Vec<u64>);

fn key(item: &u64) -> u64 {
    item % 3
}

/// Times that rise, with up to 15 ms of disorder.
fn disordered(rng: &mut fastrand::Rng) -> Vec<u64> {
    (0..rng.u64(0..80)).map(|n| 100 + 2 * n + rng.u64(0..15)).collect()
}

/// The items that are on time, and those for which `is_late(item, watermark)`.
fn sort_out(items: &[u64], lateness: u64, is_late: impl Fn(u64, u64) -> bool) -> [Vec<u64>; 2] {
    let (mut sorted, mut watermark) = ([vec![], vec![]], 0);
    for &item in items {
        sorted[usize::from(is_late(item, watermark))].push(item);
        watermark = watermark.max(item - lateness);
    }
    sorted
}

/// The windows, sorted, and the late items. Both come the same under every fusion and capacity.
async fn run(
    items: &[u64],
    lateness: u64,
    cut: impl Fn(Flow<u64>) -> Windows<u64>,
) -> (Vec<Closed>, Vec<u64>) {
    let mut results = Vec::new();
    for p in pipelines() {
        let items = p.iter(items.to_vec()).watermarks(at, ms(lateness));
        let (windows, late) = cut(items).event_time(at).by_key(key).with_late();
        let (windows, late) = (windows.collect().collect::<Vec<_>>(), late.collect::<Vec<_>>());
        p.run().await.unwrap();
        results.push((windows.get().unwrap(), late.get().unwrap()));
    }
    results.dedup();
    let [(windows, late)] = results.try_into().expect("one result");
    assert!(windows.is_sorted_by_key(Window::end));
    let mut closed = Vec::from_iter(windows.into_iter().map(|window| {
        let [start, end] = [window.start(), window.end()].map(|time| millis(time.unwrap()));
        let (key, mut items) = window.into_parts();
        items.sort();
        (end, key, start, items)
    }));
    closed.sort();
    (closed, late)
}

on_a_paused_clock! {
    async fn windows_by_count_are_slices_of_each_keys_items() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (items, size) = (disordered(&mut rng), rng.usize(1..7));
            let step = rng.usize(1..=size);
            let p = Pipeline::new().capacity(rng.usize(1..20));
            let windows = p.iter(items.clone()).sliding_window(size, step).by_key(key).collect();
            let windows = windows.collect::<Vec<_>>();
            p.run().await.unwrap();
            let windows = windows.get().unwrap();
            assert!(windows.iter().all(|w| w.is_early() == (w.value().len() < size)));
            for k in 0..3 {
                let own = Vec::from_iter(items.iter().copied().filter(|n| key(n) == k));
                let starts = (0..own.len()).step_by(step);
                let expected = starts.map(|start| &own[start..own.len().min(start + size)]);
                let found = windows.iter().filter(|w| *w.key() == k).map(Window::value);
                assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "seed {seed}");
            }
        }
    }

    async fn sliding_windows_by_event_time_hold_the_items_that_they_cover() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (items, lateness, size) = (disordered(&mut rng), rng.u64(0..8), rng.u64(1..20));
            let step = if rng.bool() { size } else { rng.u64(1..=size) };
            let starts = |item: u64| (item + 1 - size..=item).filter(|start| start % step == 0);
            let is_late = |item, watermark| starts(item).any(|start| start + size <= watermark);
            let [on_time, late] = sort_out(&items, lateness, is_late);
            let mut windows = BTreeMap::<_, Vec<_>>::new();
            for item in on_time {
                for start in starts(item) {
                    windows.entry((start, key(&item))).or_default().push(item);
                }
            }
            windows.values_mut().for_each(|items| items.sort());
            let closed = windows.into_iter().map(|((t, key), items)| (t + size, key, t, items));
            let found = run(&items, lateness, |f| f.sliding_window(ms(size), ms(step))).await;
            assert_eq!(found, (closed.collect(), late), "seed {seed}");
        }
    }

    async fn sessions_by_event_time_are_the_runs_of_the_sorted_items() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (items, lateness, gap) = (disordered(&mut rng), rng.u64(0..16), rng.u64(1..12));
            let [mut on_time, late] = sort_out(&items, lateness, |item, mark| item < mark);
            on_time.sort_by_key(|item| (key(item), *item));
            let runs = on_time.chunk_by(|a, b| key(a) == key(b) && b - a < gap);
            let closed = runs.map(|r| (r[r.len() - 1] + gap, key(&r[0]), r[0], r.to_vec()));
            let mut closed = Vec::from_iter(closed);
            closed.sort();
            let found = run(&items, lateness, |f| f.session_window(ms(gap))).await;
            assert_eq!(found, (closed, late), "seed {seed}");
        }
    }
}
