//! Work that takes a given CPU time, and the threads that compete or generate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use thread_priority::*;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

pub fn burn(cost: Duration) {
    let began = cpu_time();
    while cpu_time() - began < cost {}
}

pub fn place(cores: &[usize], priority: Option<u8>) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).unwrap();
    if let Some(priority) = priority {
        let fifo = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
        let priority = ThreadPriority::Crossplatform(priority.try_into().unwrap());
        set_thread_priority_and_policy(thread_native_id(), priority, fifo)
            .expect("this bench needs CAP_SYS_NICE");
    }
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// Threads that run until this is dropped.
#[derive(Default)]
pub struct Competitors {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    pub misses: Arc<AtomicU32>,
}

impl Competitors {
    /// Three periodic real-time threads of low priority on core 1, 28 ms each.
    pub fn periodic() -> Self {
        let (mut all, began) = (Self::default(), Instant::now());
        for (first, period) in [(0, 100), (130, 200), (50, 400)] {
            let (stop, misses) = (all.stop.clone(), all.misses.clone());
            all.threads.push(thread::spawn(move || {
                place(&[1], Some(10));
                for release in (0..)
                    .map(|n| began + ms(first + n * period))
                    .take_while(|_| !stop.load(Relaxed))
                {
                    sleep_until(release);
                    burn(ms(28));
                    misses.fetch_add(u32::from(release.elapsed() > ms(period)), Relaxed);
                }
            }));
        }
        all
    }

    /// Four ordinary threads that never rest, on both cores.
    pub fn busy() -> Self {
        let mut all = Self::default();
        for _ in 0..4 {
            let stop = all.stop.clone();
            all.threads.push(thread::spawn(move || while !stop.load(Relaxed) {}));
        }
        all
    }
}

impl Drop for Competitors {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

/// Its number, and when it arrived.
pub type Item = (usize, Instant);

/// Sends `count` bursts from core 0, with seeded gaps.
pub fn generate(
    gaps: (u64, u64),
    burst: usize,
    count: usize,
    send: impl Fn(Item) + Send + 'static,
) -> JoinHandle<()> {
    thread::spawn(move || {
        place(&[0], Some(50));
        let (mut rng, mut next) = (fastrand::Rng::with_seed(4), Instant::now());
        for index in 0..count {
            next += Duration::from_micros(rng.u64(gaps.0 * 1000..=gaps.1 * 1000));
            sleep_until(next);
            let now = Instant::now();
            (0..burst).for_each(|within| send((index * burst + within, now)));
        }
        // The end would release the last batch early.
        thread::sleep(ms(100));
    })
}
