//! Edits beside inputs that have ended, or that never had a producer.

use teejoin::stages::Replicas;

use super::*;

/// Passes on all that its inputs bring.
#[derive(Stage, Default)]
struct Funnel {
    #[input(on_item)]
    input: Group<Input<u64>>,
    #[output]
    out: Output<u64>,
}

impl Funnel {
    fn new(inputs: usize) -> Self {
        Self { input: Group::new(inputs), ..Self::default() }
    }

    fn on_item(&mut self, _: usize, n: u64) -> StageResult {
        self.out.emit(n);
        Ok(())
    }
}

/// A funnel `join` of the source `short`, which has ended, and the sender `long`.
async fn half_ended() -> (teejoin::Running, teejoin::Sender<u64>, teejoin::Outcome<Vec<u64>>) {
    let p = Pipeline::new();
    let (sender, long) = p.sender::<u64>();
    let join = p.add("join", Funnel::new(2));
    let flows = [p.iter([1]).named("short"), long.named("long")];
    flows.into_iter().zip(join.input).for_each(|(flow, input)| flow.to(input));
    let all = join.out.collect();
    let running = p.start().await.unwrap();
    settle().await;
    (running, sender, all)
}

on_a_paused_clock! {
    async fn a_join_is_replaced_after_one_of_its_inputs_has_ended() {
        let (running, sender, all) = half_ended().await;
        for n in [2, 3] {
            edit(&running, |e| e.replace("join", Funnel::new(2))).await;
            sender.send(n).await.unwrap();
            settle().await;
        }
        running.shutdown(SECOND).await.unwrap();
        assert_eq!(all.get().unwrap(), [1, 2, 3]);
    }

    async fn a_new_producer_for_an_input_that_has_ended_is_refused_by_the_port_s_name() {
        let (running, _sender, _) = half_ended().await;
        let edit = running.edit().await;
        edit.remove("short");
        edit.iter([2_u64]).to(edit.input("join.input[0]"));
        let error = edit.apply(SECOND).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_mentions(error, &["`join.input[0]` has ended"]);
    }

    async fn an_input_that_is_removed_before_it_has_run_does_not_hold_up_the_end() {
        let steps: [fn(&Edit); 2] = [
            |e| {
                drop(e.add_input::<u64>("join"));
                e.remove_input("join.input[2]");
            },
            |e| {
                e.replace("join", Funnel::new(3));
                e.remove_input("join.input[2]");
            },
        ];
        for step in steps {
            let (running, _sender, _) = half_ended().await;
            edit(&running, step).await;
            running.shutdown(SECOND).await.unwrap();
        }
    }

    async fn a_set_that_is_resized_several_times_in_one_edit_still_ends() {
        for counts in [&[4, 3][..], &[4, 1, 3], &[1, 3, 2]] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let done = numbers.replicate("set", Replicas::unordered(2), |f| f.map(|n| n)).count();
            let running = p.start().await.unwrap();
            edit(&running, |e| counts.iter().for_each(|&count| e.set_replicas("set", count))).await;
            (0..9).for_each(|n| sender.try_send(n).unwrap());
            running.shutdown(SECOND).await.unwrap();
            assert_eq!(done.get().unwrap(), 9);
        }
    }
}
