//! The analysis, on cases that can be worked by hand.

use teejoin::realtime::{Analysis, Server};

use crate::ms;
use crate::support::*;

#[test]
fn a_deadline_of_200_at_50_an_item_allows_a_timeout_of_150() {
    let stream = Analysis::new(ms(50), SECOND);
    assert_eq!(stream.plan(ms(200)).unwrap().timeout(), ms(150));
    assert_eq!(stream.response_time(1024, ms(150)), Ok(ms(200)));
}

#[test]
fn a_burst_of_four_at_28_after_a_wait_of_100_ends_at_212() {
    let stream = Analysis::new(ms(28), ms(200)).whole_bursts(4);
    assert_eq!(stream.response_time(1024, ms(100)), Ok(ms(212)));
    assert_eq!(stream.response_time(4, ms(100)), Ok(ms(128)));
    assert_eq!(stream.threads(2).response_time(1024, ms(100)), Ok(ms(156)));
}

#[test]
fn a_batch_of_one_burst_keeps_the_timeout_long() {
    let plan = |stream: Analysis| stream.plan(ms(200)).map(|plan| (plan.size(), plan.timeout()));
    assert_eq!(plan(Analysis::new(ms(50), SECOND).whole_bursts(3)), Ok((3, ms(150))));
    assert_eq!(plan(Analysis::new(ms(50), SECOND).bursts(3)), Ok((3, ms(100))));
    assert_eq!(plan(Analysis::new(ms(1), ms(10))), Ok((20, ms(199))));
}

#[test]
fn higher_priorities_and_a_server_lengthen_the_bound() {
    let stream = || Analysis::new(ms(20), ms(100));
    assert_eq!(stream().higher_priority(ms(5), ms(15)).response_time(1, ms(0)), Ok(ms(30)));
    let served =
        |budget| stream().server(Server::deferrable(ms(budget), ms(100))).response_time(1, ms(0));
    assert_eq!((served(40), served(30)), (Ok(ms(20)), Ok(ms(140))));
}

#[test]
fn it_says_why_nothing_can_work() {
    let stream = || Analysis::new(ms(28), ms(100));
    let server = |budget| Server::sporadic(ms(budget), ms(100));
    for (stream, why) in [
        (Analysis::new(ms(28), ms(20)), "need 140% of a core"),
        (stream().higher_priority(ms(8), ms(10)), "higher-priority tasks, 20%"),
        (stream().higher_priority(ms(10), ms(10)), "higher-priority tasks, 0%"),
        (stream().server(server(20)), "the server gives 20%"),
        (stream().server(server(200)), "above its `period`"),
        (stream().server(server(40).or_in_background()), "background"),
        (stream().server(server(50)).higher_priority(ms(60), ms(100)), "spending its budget"),
        (Analysis::new(ms(28), SECOND).bursts(6), "can take 168ms, and the deadline is 150ms"),
        (Analysis::new(ms(1), ms(0)), "over zero"),
        (Analysis::new(ms(1), Duration::MAX), "under a year"),
        (stream().threads(0), "threads"),
    ] {
        assert_mentions(stream.plan(ms(150)).unwrap_err(), &[why]);
    }
    assert!(stream().plan(Duration::MAX).is_ok());
}
