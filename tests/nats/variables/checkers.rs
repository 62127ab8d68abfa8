//! What a history must satisfy, and histories that do not.

use std::collections::HashMap;

use porcupine_rs::{CheckResult, Model, Operation};
use serde::{Deserialize, Serialize};

pub const CLIENTS: usize = 3;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Op {
    Get(u64),
    Set(u64),
    /// `swapped` is `None` if the outcome is unknown.
    Swap {
        from: u64,
        to: u64,
        swapped: Option<bool>,
    },
}

/// A call on an atomic variable. One that failed has no end: it may take effect later, or never.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Call {
    pub op: Op,
    pub began: i64,
    pub ended: Option<i64>,
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Op;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(&state: &u64, &op: &Op) -> (bool, u64) {
        match op {
            Op::Get(value) => (value == state, state),
            Op::Set(value) => (true, value),
            Op::Swap { from, to, swapped } => {
                let matches = from == state;
                (swapped.is_none_or(|swapped| swapped == matches), if matches { to } else { state })
            }
        }
    }
}

pub fn linearizability(history: &[Call]) -> CheckResult {
    let operation = |call: &Call| Operation::<Register> {
        client_id: None,
        call_time: call.began,
        return_time: call.ended.unwrap_or(i64::MAX),
        op: call.op,
        metadata: None,
    };
    let history: Vec<_> = history.iter().map(operation).collect();
    porcupine_rs::check_operations_timeout(&history, crate::MINUTE)
}

/// Of each client, its latest write to a variable. Each counts its writes from 1.
pub type View = [u64; CLIENTS];

/// What a client did with one of two causal variables.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    Wrote(usize, u64),
    Saw(usize, View),
}

/// Checks that every read shows all of its causal past: the client's own writes, what it has read,
/// and the past of each of those writes.
pub fn causal_order(histories: &[Vec<Event>]) -> Result<(), String> {
    let mut pasts = [[View::default(); 2]; CLIENTS];
    let mut causes = HashMap::new();
    let mut left: Vec<_> = histories.iter().map(Vec::as_slice).collect();
    while left.iter().any(|events| !events.is_empty()) {
        let mut is_stuck = true;
        for (client, (events, past)) in left.iter_mut().zip(&mut pasts).enumerate() {
            let Some((&event, rest)) = events.split_first() else { continue };
            match event {
                Event::Wrote(variable, number) => {
                    past[variable][client] = number;
                    causes.insert((variable, client, number), *past);
                }
                Event::Saw(variable, view) => {
                    let writes = view.iter().enumerate().filter(|(_, number)| **number > 0);
                    let seen = writes.map(|(by, &number)| causes.get(&(variable, by, number)));
                    let Some(seen) = seen.collect::<Option<Vec<_>>>() else { continue };
                    for cause in seen {
                        let pairs = past.as_flattened_mut().iter_mut().zip(cause.as_flattened());
                        pairs.for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
                    }
                    if view != past[variable] {
                        return Err(format!("client {client}: {event:?} after {past:?}"));
                    }
                }
            }
            (*events, is_stuck) = (rest, false);
        }
        if is_stuck {
            return Err("a read shows a write that had not been made".into());
        }
    }
    Ok(())
}

#[test]
fn the_linearizability_checker_rejects_a_stale_read_and_a_write_applied_twice() {
    let call = |op, began| Call { op, began, ended: Some(began + 1) };
    let unsure = Call { op: Op::Set(1), began: 0, ended: None };
    let swap = |to| Op::Swap { from: 0, to, swapped: Some(true) };
    let late = [unsure, call(Op::Get(0), 10), call(Op::Get(1), 20), call(Op::Set(2), 30)];
    assert_eq!(linearizability(&late), CheckResult::Ok);
    for bad in [
        vec![call(Op::Set(1), 0), call(Op::Get(0), 10)],
        vec![call(swap(1), 0), call(swap(2), 0)],
        [&late[..], &[call(Op::Get(1), 40)]].concat(),
    ] {
        assert_eq!(linearizability(&bad), CheckResult::Illegal, "{bad:?}");
    }
}

#[test]
fn the_causal_checker_rejects_a_lost_write_a_step_back_and_an_effect_before_its_cause() {
    use Event::{Saw, Wrote};
    let (cause, relay) = (vec![Wrote(0, 1)], vec![Saw(0, [1, 0, 0]), Wrote(1, 1)]);
    let third = |events: [Event; 2]| vec![cause.clone(), relay.clone(), events.to_vec()];
    assert_eq!(causal_order(&third([Saw(0, [0; 3]), Saw(1, [0, 1, 0])])), Ok(()));
    for bad in [
        third([Wrote(0, 1), Saw(0, [0; 3])]),
        third([Saw(0, [1, 0, 0]), Saw(0, [0; 3])]),
        third([Saw(1, [0, 1, 0]), Saw(0, [0; 3])]),
        third([Saw(0, [0, 0, 1]), Wrote(0, 1)]),
    ] {
        assert!(causal_order(&bad).is_err(), "{bad:?}");
    }
}
