//! A thread's real-time priority and cores.

use std::collections::BTreeSet;

use crate::extend::{ThreadSetup, is_simulated};

/// A real-time priority and a set of cores, for a [stage](crate::Configure::scheduled) or a
/// [`Pool`](crate::realtime::Pool). Both need Linux, and a priority needs `CAP_SYS_NICE` or a high
/// enough `RLIMIT_RTPRIO`. Where they cannot be had, validation fails.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    pub(crate) priority: Option<u8>,
    pub(crate) cores: Option<BTreeSet<usize>>,
    may_fall_back: bool,
}

/// Why a thread did not get what it asked for.
enum Refusal {
    Mistake(String),
    /// It could on another system, or with more privilege.
    Here(String),
}

impl Schedule {
    /// An ordinary thread on any core.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs under `SCHED_FIFO` at this priority, from 1 to 99. Such a thread keeps its core until
    /// it waits or a higher one wants it, and threads that it starts inherit that.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Runs only on these cores, numbered from 0.
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { cores: Some(cores.into_iter().collect()), ..self }
    }

    /// Without the privilege, or on another system, runs as an ordinary thread. That is logged,
    /// and shown by [`StageSummary::fallback`](crate::StageSummary::fallback).
    pub fn or_fall_back(self) -> Self {
        Self { may_fall_back: true, ..self }
    }

    fn check_settings(&self) -> Result<(), String> {
        if let Some(priority) = self.priority.filter(|priority| !(1..=99).contains(priority)) {
            return Err(format!("the `priority` {priority} is not from 1 to 99"));
        }
        if self.cores.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err("`cores` must name at least one core".into());
        }
        Ok(())
    }

    /// Tries it on a thread of its own.
    pub(crate) fn probe(&self) -> Result<Option<String>, String> {
        if is_simulated() {
            return self.check_settings().map(|()| None);
        }
        let schedule = self.clone();
        #[allow(clippy::disallowed_methods, reason = "a simulation does not get this far")]
        let thread = std::thread::Builder::new().spawn(move || schedule.apply());
        let thread = thread.map_err(|error| format!("a thread could not start: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("its schedule could not be tried".into()))
    }

    /// Runs `work` on the calling thread, which has this schedule, as an ordinary thread.
    pub(crate) fn in_background<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<u8>);
        impl Drop for Restore {
            fn drop(&mut self) {
                // It fails only where the thread never had the priority, which has been reported.
                drop(self.0.map(|priority| system::prioritise(Some(priority))));
            }
        }
        let _restore = Restore(self.priority.filter(|_| system::prioritise(None).is_ok()));
        work()
    }
}

impl ThreadSetup for Schedule {
    fn check(&self) -> Result<(), String> {
        self.probe().map(drop)
    }

    fn apply(&self) -> Result<Option<String>, String> {
        self.check_settings()?;
        let cores = self.cores.as_ref().map_or(Ok(()), system::pin);
        let priority = self.priority.map_or(Ok(()), |priority| system::prioritise(Some(priority)));
        let mut missing = Vec::new();
        for refusal in [cores, priority].into_iter().filter_map(Result::err) {
            match refusal {
                Refusal::Here(why) if self.may_fall_back => missing.push(why),
                Refusal::Here(why) => {
                    return Err(why + ". Let the schedule `fall_back` to run without it");
                }
                Refusal::Mistake(why) => return Err(why),
            }
        }
        Ok((!missing.is_empty()).then(|| missing.join("; ")))
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeSet;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    use thread_priority::{
        NormalThreadSchedulePolicy, RealtimeThreadSchedulePolicy, ScheduleParams, ThreadPriority,
        ThreadSchedulePolicy, set_thread_priority_and_policy, thread_native_id,
    };

    use super::Refusal;

    pub(super) fn pin(cores: &BTreeSet<usize>) -> Result<(), Refusal> {
        let mut wanted = CpuSet::new();
        cores.range(..CpuSet::MAX_CPU).for_each(|&core| wanted.set(core));
        // The kernel leaves out the cores that it does not have, and fails only if none is left.
        let got = sched_setaffinity(None, &wanted).and_then(|()| sched_getaffinity(None));
        let has = |core| core < CpuSet::MAX_CPU && got.is_ok_and(|got| got.is_set(core));
        cores.iter().find(|&&core| !has(core)).map_or(Ok(()), |core| {
            Err(Refusal::Mistake(format!(
                "core {core} does not exist, or is closed to this process"
            )))
        })
    }

    /// `None` makes it an ordinary thread of the lowest priority.
    pub(super) fn prioritise(priority: Option<u8>) -> Result<(), Refusal> {
        let policy = match priority {
            Some(_) => ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo),
            None => ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Other),
        };
        let level = priority.unwrap_or(0);
        let posix = ThreadPriority::from_posix(ScheduleParams { sched_priority: level.into() });
        set_thread_priority_and_policy(thread_native_id(), posix, policy).map_err(|error| {
            Refusal::Here(format!(
                "the priority {level} was refused ({error}): it needs CAP_SYS_NICE or `ulimit -r {level}`"
            ))
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::collections::BTreeSet;

    use super::Refusal;

    pub(super) fn pin(cores: &BTreeSet<usize>) -> Result<(), Refusal> {
        let count = crate::extend::cores();
        Err(match cores.range(count..).next() {
            Some(core) => Refusal::Mistake(format!("core {core} does not exist")),
            None => Refusal::Here("a choice of cores needs Linux".into()),
        })
    }

    pub(super) fn prioritise(_: Option<u8>) -> Result<(), Refusal> {
        Err(Refusal::Here("a real-time priority needs Linux".into()))
    }
}
