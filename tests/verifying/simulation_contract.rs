//! `testing::simulate`, as users type it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use teejoin::prelude::*;
use teejoin::testing::simulate;

async fn merged() -> Vec<u32> {
    let p = Pipeline::new();
    let all = p.iter(0..4).merge(p.iter(10..14)).collect::<Vec<_>>();
    p.run().await.unwrap();
    all.get().unwrap()
}

fn orders(seeds: impl IntoIterator<Item = u64>) -> usize {
    let orders = RefCell::new(BTreeSet::new());
    simulate(seeds, async || {
        let order = merged().await;
        orders.borrow_mut().insert(order);
    });
    orders.into_inner().len()
}

#[test]
fn one_seed_gives_one_schedule() {
    assert_eq!(orders([7; 20]), 1);
}

#[test]
fn many_seeds_give_most_of_the_70_orders() {
    assert!(orders(0..1000) >= 50);
}

#[test]
#[should_panic(expected = "TEEJOIN_SEED=")]
fn a_test_that_depends_on_the_schedule_fails_with_its_seed() {
    simulate(0..1000, async || assert!(merged().await.is_sorted()));
}
