use teejoin::prelude::*;
use teejoin::{ErrorKind, Restart, Retry};
use tokio::sync::oneshot;

use crate::{SECOND, settle};

/// Panics at 0.
#[derive(Stage, Default)]
struct Invert {
    #[input(on_number)]
    numbers: Input<u32>,
    #[output]
    out: Output<u32>,
}

impl Invert {
    fn on_number(&mut self, number: u32) -> StageResult {
        self.out.emit(12 / number);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn failures_are_forgiven_after_their_span() {
    let p = Pipeline::new();
    let (sender, numbers) = p.sender();
    let invert = Restart::new(Retry::attempts(2), Invert::default).within(10 * SECOND);
    numbers.through("invert", invert).for_each(drop);
    let running = p.start().await.unwrap();
    for _ in 0..5 {
        sender.send(0).await.unwrap();
        tokio::time::sleep(11 * SECOND).await;
    }
    assert_eq!(running.summary().stage("invert").unwrap().restarts(), 5);
    sender.send(0).await.and(sender.send(0).await).unwrap();
    assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Panic);
}

#[tokio::test(start_paused = true)]
async fn a_stage_can_stop_alone_and_give_back_its_queue() {
    let (p, (notify, notice)) = (Pipeline::new(), oneshot::channel());
    let (sender, numbers) = p.sender();
    let [risky, safe] = numbers.broadcast();
    let invert = Restart::new(Retry::attempts(1), Invert::default);
    let inverted = risky.through("invert", invert.or_stop(|cause| drop(notify.send(cause))));
    let (inverted, all) = (inverted.collect::<Vec<_>>(), safe.collect::<Vec<_>>());
    let running = p.start().await.unwrap();
    let edit = running.edit().await;
    edit.pause("invert");
    edit.apply(SECOND).await.unwrap();
    [3, 0, 4, 6].into_iter().for_each(|number| sender.try_send(number).unwrap());
    settle().await;
    let edit = running.edit().await;
    edit.resume("invert");
    edit.apply(SECOND).await.unwrap();

    let cause = notice.await.unwrap();
    assert_eq!((cause.kind(), cause.stage()), (ErrorKind::Panic, Some("invert")));
    assert_eq!((cause.take_undelivered::<u32>(), cause.unrecovered()), (vec![4, 6], 0));
    sender.send(1).await.unwrap();
    running.shutdown(SECOND).await.unwrap();
    assert_eq!((inverted.get().unwrap(), all.get().unwrap()), (vec![4], vec![3, 0, 4, 6, 1]));
}

#[tokio::test]
async fn a_job_whose_stage_has_stopped_replaces_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.txt");
    std::fs::write(&path, "old\n").unwrap();
    let p = Pipeline::new();
    let invert = Restart::new(Retry::attempts(1), Invert::default).or_stop(drop);
    p.iter([3, 0, 4]).through("invert", invert).write_lines(&path);
    assert_eq!(p.run().await.unwrap_err().kind(), ErrorKind::Incomplete);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old\n");
}
