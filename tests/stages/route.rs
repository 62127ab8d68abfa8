//! Distributors, type switches and mergers.

mod distribute;
mod merge;

use std::collections::{BTreeSet, HashMap, HashSet};

use teejoin::stages::{Distribute, Merge};
use teejoin::testing::{Feeder, Probe, TestRun, same_under_all_settings};

use crate::support::*;

/// What can be reached from `start`. Each new place goes round the loop to bring its neighbours.
fn reachable(p: &Pipeline, routes: HashMap<String, Vec<String>>, start: &str) -> Flow<String> {
    let (back, neighbours) = p.relay();
    let mut seen = HashSet::new();
    let places = p.iter([start.to_owned()]).merge(neighbours);
    let [found, round] = places.filter(move |place| seen.insert(place.clone())).broadcast();
    round.flat_map(move |place| routes.get(&place).cloned().unwrap_or_default()).to(back);
    found
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_304_airports_are_reachable_from_atlanta() {
    let data = std::path::PathBuf::from(std::env::var_os("TEEJOIN_DATA").expect("TEEJOIN_DATA"));
    let mut routes = HashMap::<_, Vec<_>>::new();
    for row in csv::Reader::from_path(data.join("airports/flights-airport.csv")).unwrap().records()
    {
        let row = row.unwrap();
        routes.entry(row[0].to_owned()).or_default().push(row[1].to_owned());
    }
    let airports =
        same_under_all_settings(|p| reachable(p, routes.clone(), "ATL").collect::<BTreeSet<_>>());
    let airports = airports.await;
    assert_eq!(airports.len(), 304);
    assert!(airports.contains("ATL"));
}

on_a_paused_clock!(
    async fn a_reachability_loop_follows_cycles_and_ends() {
        let routes = [("a", "b"), ("b", "ac"), ("c", "cd"), ("e", "a")]
            .map(|(from, to)| (from.to_owned(), to.chars().map(String::from).collect()));
        let found = same_under_all_settings(|p| {
            reachable(p, routes.clone().into(), "a").collect::<String>()
        });
        assert_eq!(found.await, "abcd");
    }

    async fn round_robin_there_and_back_restores_the_order() {
        for ways in 1..=4 {
            let all = same_under_all_settings(|p| {
                let shares = p.iter(0..101).distribute(ways, Distribute::round_robin());
                p.merge(shares, Merge::round_robin()).collect::<Vec<_>>()
            });
            assert_eq!(all.await, Vec::from_iter(0..101));
        }
    }

    async fn waiting_for_the_first_free_of_slow_branches_is_no_deadlock() {
        let sum = same_under_all_settings(|p| {
            let shares = p.iter(1..=100).distribute(3, Distribute::first_free());
            let slowed = (1..).zip(shares).map(|(cost, share)| {
                share.map_async(1, move |n| async move {
                    tokio::time::sleep(cost * SECOND).await;
                    n
                })
            });
            p.merge(slowed, Merge::fair()).fold(0, |sum, n| sum + n)
        });
        assert_eq!(sum.await, 5050);
    }

    async fn no_ports_fails_validation_by_stage_and_setting() {
        let p = Pipeline::new();
        assert!(p.iter([1]).distribute(0, Distribute::first_free()).is_empty());
        for strategy in [Merge::<u8>::fair(), Merge::priority(), Merge::sorted()] {
            p.merge([], strategy).for_each(drop);
        }
        let faults =
            ["`distribute#1`: `outputs`", "`merge#1`: `inputs`", "#2`: `inputs`", "#3`: `inputs`"];
        assert_mentions(p.run().await.unwrap_err(), &faults);
    }
);
