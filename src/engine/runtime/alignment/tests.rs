//! Every sequence of events up to a bound, against what a join promises.
//!
//! `TEEJOIN_DEPTH` raises the bound.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, SystemTime};

use super::{Access, Alignment, Mark, Origins, Release, Route, Rules};
use crate::engine::channel::Origin;

const ORIGINS: [Origin; 2] = [Origin::Injected, Origin::Raised(1)];

/// An index into [`ORIGINS`], and a number.
type Signal = (usize, u64);

/// Visits all that can be reached from `start`, and returns how many states that is.
fn explore<W: Hash>(start: W, next: impl Fn(&W) -> Vec<W>) -> usize {
    let (hasher, mut seen, mut due) = (RandomState::new(), HashSet::new(), vec![start]);
    while let Some(world) = due.pop() {
        due.extend(next(&world).into_iter().filter(|it| seen.insert(hasher.hash_one(it))));
    }
    seen.len()
}

fn depth(usual: usize) -> usize {
    std::env::var("TEEJOIN_DEPTH").map_or(usual, |depth| depth.parse().unwrap())
}

/// Is shown at a failure, and does not tell two states apart.
#[derive(Clone, Debug, Default)]
struct Story(Vec<Step>);

impl Hash for Story {
    fn hash<H>(&self, _: &mut H) {}
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send(usize),
    SendItem(usize),
    AddLane,
    /// The fork stops sending to it.
    RemoveLane(usize),
    /// A stage above it finishes early, and the lane stays open.
    Silence(usize),
    TogglePause(usize),
    Replace,
    Read(usize),
    Release,
}

#[derive(Clone, Debug, Hash)]
enum Packet {
    /// With how many signals of each origin were sent before it.
    Item([u64; 2]),
    Mark(Mark<Signal>),
}

#[derive(Clone, Debug, Default, Hash)]
struct Pipe {
    packets: VecDeque<Packet>,
    is_fed: bool,
    is_paused: bool,
    has_ended: bool,
    /// Of each origin, the last that a reader has taken.
    taken: [u64; 2],
    is_silent: bool,
}

/// A fork that sends each signal down all of its pipes, and the join that reads them.
#[derive(Clone, Debug, Hash)]
struct Diamond {
    join: Alignment<Signal>,
    rules: Rules,
    pipes: Vec<Pipe>,
    sent: [u64; 2],
    released: [u64; 2],
    acts_left: usize,
    story: Story,
}

fn routes(count: usize) -> Vec<Route> {
    vec![Route { origins: Some([1].into()), ..Route::default() }; count]
}

fn notices(numbers: [u64; 2]) -> impl DoubleEndedIterator<Item = Packet> {
    let numbers = ORIGINS.into_iter().zip(numbers).filter(|(_, number)| *number > 0);
    numbers.map(|(origin, number)| Packet::Mark(Mark::Notice(origin, number)))
}

impl Diamond {
    fn new(lanes: usize, aligns_raised: bool, acts_left: usize) -> Self {
        let rules =
            Rules { aligned: BTreeSet::from_iter(aligns_raised.then_some(1)), ..Rules::default() };
        let join = Alignment::new(rules.clone(), routes(lanes));
        let pipes = vec![Pipe { is_fed: true, ..Pipe::default() }; lanes];
        Self {
            join,
            rules,
            pipes,
            sent: [0; 2],
            released: [0; 2],
            acts_left,
            story: Story::default(),
        }
    }

    #[track_caller]
    fn check(&self, holds: bool, what: &str) {
        assert!(holds, "{what}, after {:?}\n{self:#?}", self.story.0);
    }

    fn next(&self) -> Vec<Self> {
        let lanes = 0..self.pipes.len();
        // The stage loop reads no lane while something is due.
        let mut next: Vec<_> = self.after(Step::Release).into_iter().collect();
        if next.is_empty() {
            let mut looked = self.clone();
            looked.release();
            next.extend(lanes.clone().filter_map(|lane| looked.after(Step::Read(lane))));
        }
        if next.is_empty() {
            let is_stuck = self.pipes.iter().any(|it| !it.is_paused && !it.packets.is_empty());
            self.check(!is_stuck, "a lane is held for ever");
            let reads_a_fed_lane = self.pipes.iter().any(|it| it.is_fed && !it.is_paused);
            self.check(!reads_a_fed_lane || self.released == self.sent, "a signal is lost");
        }
        let of_lanes = [Step::SendItem, Step::RemoveLane, Step::Silence, Step::TogglePause];
        let acts = [Step::Send(0), Step::Send(1), Step::AddLane, Step::Replace].into_iter();
        let acts = acts.chain(of_lanes.into_iter().flat_map(|act| lanes.clone().map(act)));
        next.extend(acts.filter(|_| self.acts_left > 0).filter_map(|act| self.after(act)));
        next
    }

    fn after(&self, step: Step) -> Option<Self> {
        let mut next = self.clone();
        next.story.0.push(step);
        next.acts_left -= usize::from(!matches!(step, Step::Read(_) | Step::Release));
        next.take(step).map(|()| next)
    }

    fn take(&mut self, step: Step) -> Option<()> {
        let fed = self.pipes.iter().filter(|pipe| pipe.is_fed).count();
        match step {
            Step::Send(origin) => {
                self.sent[origin] += 1;
                let signal =
                    Mark::Signal(ORIGINS[origin], self.sent[origin], (origin, self.sent[origin]));
                let pipes = self.pipes.iter_mut().filter(|pipe| pipe.is_fed);
                pipes.for_each(|pipe| pipe.packets.push_back(Packet::Mark(signal.clone())));
            }
            Step::SendItem(lane) if self.pipes[lane].is_fed => {
                self.pipes[lane].packets.push_back(Packet::Item(self.sent));
            }
            Step::AddLane if self.pipes.len() < 3 => {
                let packets = notices(self.sent).collect();
                self.pipes.push(Pipe { packets, is_fed: true, ..Pipe::default() });
                self.join.rewire(self.rules.aligned.clone(), routes(self.pipes.len()), &[]);
            }
            Step::RemoveLane(lane) | Step::Silence(lane) if self.pipes[lane].is_fed && fed > 1 => {
                self.pipes[lane].is_fed = false;
                self.pipes[lane].packets.push_back(Packet::Mark(match step {
                    Step::Silence(_) => Mark::Silence(ORIGINS.into()),
                    _ => Mark::End { resumes: false },
                }));
            }
            Step::TogglePause(lane) if !self.pipes[lane].has_ended => {
                self.pipes[lane].is_paused ^= true;
                self.join.set_paused(lane, self.pipes[lane].is_paused);
            }
            Step::Replace => self.replace(),
            Step::Read(lane) => self.read(lane)?,
            Step::Release => self.release()?,
            _ => return None,
        }
        Some(())
    }

    fn read(&mut self, lane: usize) -> Option<()> {
        let (access, pipe) = (self.join.access(lane), &mut self.pipes[lane]);
        let is_item = matches!(pipe.packets.front()?, Packet::Item(_));
        if pipe.is_paused || access == Access::Nothing {
            return None;
        } else if is_item && access == Access::MarksOnly {
            return self.join.reach_items(lane).then_some(());
        }
        match pipe.packets.pop_front()? {
            Packet::Item(before) => {
                let aligned = 1 + self.rules.aligned.len();
                let is_behind = (0..aligned).all(|origin| before[origin] <= self.released[origin]);
                self.check(is_behind, "an item has overtaken a signal");
            }
            Packet::Mark(mark) => {
                if let Mark::Signal(origin, number, _) | Mark::Notice(origin, number) = mark {
                    pipe.taken[usize::from(origin != ORIGINS[0])] = number;
                }
                pipe.has_ended |= matches!(mark, Mark::End { .. });
                pipe.is_silent |= matches!(mark, Mark::Silence(_));
                self.join.arrive(lane, mark);
            }
        }
        Some(())
    }

    fn release(&mut self) -> Option<()> {
        let queued = self.pipes.iter().flat_map(|pipe| &pipe.packets);
        let released = self.join.release(|wanted, numbers| {
            let copies = queued.clone().filter_map(|packet| match *packet {
                Packet::Mark(Mark::Signal(origin, number, signal)) if origin == wanted => {
                    Some((number, signal))
                }
                _ => None,
            });
            copies.filter(|(number, _)| numbers.contains(number)).min()
        });
        match released? {
            Release::Signal((origin, number)) => {
                self.check(
                    number == self.released[origin] + 1,
                    "a signal repeats, or is overtaken",
                );
                self.released[origin] = number;
                let mut unread =
                    self.pipes.iter().filter(|it| !it.is_paused).flat_map(|it| &it.packets);
                let overtakes =
                    unread.any(|it| matches!(it, Packet::Item(before) if before[origin] < number));
                self.check(!overtakes, "a signal has overtaken an item");
            }
            Release::Notice(origin, number) => {
                let released = self.released[usize::from(origin != ORIGINS[0])];
                self.check(number <= released, "a notice stands for a signal that was not handled");
            }
            Release::Silence { all, .. } => self.check(all.is_empty(), "a fed join falls silent"),
            Release::Watermark(_) => self.check(false, "a watermark comes of nothing"),
        }
        Some(())
    }

    /// As an edit does it: the old join sees its lanes end, and a new one reads on in their pipes.
    fn replace(&mut self) {
        let lanes: Vec<_> =
            (0..self.pipes.len()).filter(|&lane| !self.pipes[lane].has_ended).collect();
        self.join.pass_on(&lanes);
        for &lane in &lanes {
            while self.release().is_some() {}
            if !self.pipes[lane].is_paused {
                self.check(self.join.access(lane) == Access::All, "a removed join cannot drain");
                self.join.arrive(lane, Mark::End { resumes: true });
            }
        }
        while self.release().is_some() {}
        let new = Alignment::new(self.rules.clone(), routes(lanes.len()));
        let old = std::mem::replace(&mut self.join, new);
        self.pipes.retain(|pipe| !pipe.has_ended);
        for (lane, pipe) in self.pipes.iter_mut().enumerate() {
            self.join.inherit(lane, &old, lanes[lane]);
            pipe.is_paused = false;
            let silence = pipe.is_silent.then(|| Packet::Mark(Mark::Silence(ORIGINS.into())));
            silence
                .into_iter()
                .chain(notices(pipe.taken))
                .for_each(|it| pipe.packets.push_front(it));
        }
    }
}

#[test]
fn each_signal_passes_a_join_once_in_order_and_in_its_place() {
    for (lanes, aligns_raised) in [(1, false), (1, true), (2, false), (2, true)] {
        let start = Diamond::new(lanes, aligns_raised, depth(4));
        let states = explore(start, Diamond::next);
        println!("{lanes} lanes: {states} states");
        assert!(states > 1000);
    }
}

/// Three lanes, of which the last has no say in the watermark and carries no checkpoints.
#[derive(Clone, Debug, Hash)]
struct Clocks {
    join: Alignment<()>,
    /// The last number on each lane, as a watermark and as a checkpoint. `None` once it has ended.
    shown: [Option<[u64; 2]>; 3],
    watermark: u64,
    steps_left: usize,
}

impl Clocks {
    fn next(&self) -> Vec<Self> {
        let open = (0..3).filter(|&lane| self.shown[lane].is_some() && self.steps_left > 0);
        open.flat_map(|lane| (0..4).map(move |step| self.after(lane, step))).collect()
    }

    fn after(&self, lane: usize, step: u64) -> Self {
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut next = Self { steps_left: self.steps_left - 1, ..self.clone() };
        let [watermark, checkpoint] = self.shown[lane].unwrap();
        let (shown, mark) = match step {
            0 => (None, Mark::End { resumes: false }),
            1 | 2 => {
                (Some([watermark + step, checkpoint]), Mark::Watermark(time(watermark + step)))
            }
            _ => (Some([watermark, checkpoint + 1]), Mark::Checkpoint(checkpoint + 1)),
        };
        next.shown[lane] = shown;
        next.join.arrive(lane, mark);
        let least = |kind: usize| next.shown[..2].iter().flatten().map(|it| it[kind]).min();
        let due = least(0).filter(|&least| least > self.watermark);
        assert_eq!(next.join.release(|_, _| None), due.map(|due| Release::Watermark(time(due))));
        assert_eq!(next.join.release(|_, _| None), None);
        assert!(next.join.is_settled());
        let reached = next.join.checkpoint(|lane| lane < 2 && next.shown[lane].is_some());
        assert_eq!(reached, least(1).unwrap_or(u64::MAX));
        next.watermark = due.unwrap_or(self.watermark);
        next
    }
}

#[test]
fn a_watermark_and_a_checkpoint_are_the_least_that_the_open_lanes_have_shown() {
    let routes = [false, false, true].map(|untimed| Route { untimed, ..Route::default() });
    let join = Alignment::new(Rules::default(), routes.into());
    let start = Clocks { join, shown: [Some([0, 0]); 3], watermark: 0, steps_left: depth(4) + 3 };
    assert!(explore(start, Clocks::next) > 1000);
}

fn releases<S: Clone + Debug>(
    join: &mut Alignment<S>,
    under_way: impl Fn(u64) -> Option<S>,
) -> Vec<Release<S>> {
    let find =
        |_, mut numbers: std::ops::Range<u64>| numbers.find_map(|n| Some((n, under_way(n)?)));
    std::iter::from_fn(|| join.release(find)).collect()
}

#[test]
fn no_signal_is_dropped_however_many_gaps_overtake_it() {
    let mut join = Alignment::new(Rules::default(), routes(2));
    join.set_paused(0, true);
    let mut all = Vec::new();
    for number in (2..=400).step_by(2) {
        join.arrive(1, Mark::Signal(ORIGINS[1], number, number));
        all.extend(releases(&mut join, Some));
    }
    join.set_paused(0, false);
    (1..=400).for_each(|number| join.arrive(0, Mark::Signal(ORIGINS[1], number, number)));
    all.extend(releases(&mut join, Some));
    assert_eq!(all, Vec::from_iter((1..=400).map(Release::Signal)));
}

#[test]
fn a_signal_on_a_former_route_is_not_overtaken() {
    let only = |stage| Route { origins: Some([stage].into()), ..Route::default() };
    let mut join = Alignment::new(Rules::default(), vec![only(1), only(2)]);
    join.rewire(BTreeSet::new(), vec![only(3), only(1)], &[1]);
    join.arrive(1, Mark::Notice(ORIGINS[1], 2));
    assert_eq!(releases(&mut join, |n| (n == 2).then_some(n)), [Release::Signal(2)]);
    join.arrive(0, Mark::Signal(ORIGINS[1], 2, 2));
    assert_eq!(releases(&mut join, Some), []);
}

#[test]
fn a_removed_join_leaves_a_signal_to_its_successor_unless_its_own_items_wait_behind_it() {
    for has_items in [false, true] {
        let mut join = Alignment::new(Rules::default(), routes(2));
        join.arrive(1, Mark::Signal(ORIGINS[0], 1, ()));
        join.pass_on(&[0]);
        join.arrive(0, Mark::End { resumes: true });
        assert_eq!((releases(&mut join, |_| None), join.access(1)), (vec![], Access::MarksOnly));
        if has_items {
            assert!(join.reach_items(1));
            assert_eq!(releases(&mut join, |_| None), [Release::Signal(())]);
            assert_eq!(join.access(1), Access::All);
            continue;
        }
        join.arrive(1, Mark::End { resumes: true });
        let mut successor = Alignment::new(Rules::default(), routes(1));
        assert_eq!(releases(&mut join, |_| None), []);
        successor.inherit(0, &join, 0);
        assert_eq!(releases(&mut successor, |_| None), []);
        successor.arrive(0, Mark::Notice(ORIGINS[0], 1));
        assert_eq!(releases(&mut successor, |_| None), [Release::Signal(())]);
    }
}

#[test]
fn a_merge_tells_of_the_origins_that_a_stage_above_it_has_cut_off() {
    let only = |stage| Route { origins: Some([stage].into()), ..Route::default() };
    let mut merge = Alignment::<()>::new(Rules::default(), vec![only(1), only(2)]);
    let cut = Origins::from([ORIGINS[1]]);
    merge.arrive(0, Mark::Parting(cut.clone()));
    assert_eq!(releases(&mut merge, |_| None), []);
    merge.arrive(0, Mark::End { resumes: false });
    assert_eq!(
        releases(&mut merge, |_| None),
        [Release::Silence { all: cut, new: vec![ORIGINS[1]] }]
    );
    merge.rewire(BTreeSet::new(), vec![only(1), only(2), only(1)], &[]);
    assert_eq!(
        releases(&mut merge, |_| None),
        [Release::Silence { all: Origins::new(), new: vec![] }]
    );
}

#[test]
fn two_lanes_that_each_lead_the_other_do_not_wait_for_ever() {
    let rules = Rules { aligned: [1].into(), ..Rules::default() };
    let mut join = Alignment::<()>::new(rules, routes(2));
    (0..2).for_each(|lane| join.arrive(lane, Mark::Notice(ORIGINS[lane], 1)));
    assert_eq!(releases(&mut join, |_| None), []);
    assert_eq!([0, 1].map(|lane| join.access(lane)), [Access::MarksOnly; 2]);
    assert!((0..2).all(|lane| join.reach_items(lane)));
    assert_eq!([0, 1].map(|lane| join.access(lane)), [Access::All; 2]);
}

#[test]
fn a_merge_tells_of_an_origin_that_an_edit_puts_above_a_finished_stage() {
    let only = |stages: &[usize]| Route {
        origins: Some(stages.iter().copied().collect()),
        ..Route::default()
    };
    let mut merge = Alignment::<()>::new(Rules::default(), vec![only(&[1]), only(&[2])]);
    merge.arrive(0, Mark::Parting([Origin::Raised(1)].into()));
    merge.arrive(0, Mark::End { resumes: false });
    releases(&mut merge, |_| None);
    merge.rewire([].into(), vec![only(&[1, 3]), only(&[2])], &[]);
    let (all, new) = ([1, 3].map(Origin::Raised).into(), vec![Origin::Raised(3)]);
    assert_eq!(releases(&mut merge, |_| None), [Release::Silence { all, new }]);
}

#[test]
fn two_lanes_that_each_wait_for_the_signal_of_the_other_read_on() {
    let rules = Rules { aligned: [1].into(), ..Rules::default() };
    let mut join = Alignment::new(rules, vec![Route::default(); 2]);
    join.arrive(0, Mark::Signal(Origin::Injected, 1, ()));
    assert_eq!(join.access(0), Access::Nothing);
    join.arrive(1, Mark::Signal(Origin::Raised(1), 1, ()));
    assert_eq!([0, 1].map(|lane| join.access(lane)), [Access::MarksOnly; 2]);
    join.reach_items(0);
    assert_eq!(join.access(0), Access::MarksOnly);
    join.reach_items(1);
    assert_eq!([0, 1].map(|lane| join.access(lane)), [Access::All; 2]);
}
