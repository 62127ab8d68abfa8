//! Reaching into a pipeline with a `Sender`, and out with a `Receiver`.

use futures::FutureExt;
use teejoin::TryRecvError;

use crate::support::*;

on_both_runtimes!(
    async fn receives_cancelled_100_000_times_lose_and_repeat_nothing() {
        let p = Pipeline::new().capacity(1);
        let mut out = p.iter(0_u64..).receiver();
        let _running = p.start().await.unwrap();
        let (mut next, mut cancelled) = (0, 0);
        while cancelled < 100_000 || next < 2_000 {
            if let Some(item) = out.recv().now_or_never() {
                assert_eq!(item, Some(next));
                next += 1;
            } else {
                cancelled += 1;
                if cancelled % 32 == 0 {
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn an_item_refused_by_a_full_pipeline_is_kept_and_never_delivered() {
        let p = Pipeline::new().capacity(1);
        let (sender, flow) = p.sender();
        let mut out = flow.receiver();
        let _running = p.start().await.unwrap();
        sender.send("first").await.unwrap();
        let refused = sender.try_send("kept").unwrap_err();
        assert!(refused.is_full() && !refused.is_closed());
        assert_eq!(refused.into_inner(), "kept");
        assert!(tokio::time::timeout(MILLI, sender.reserve()).await.is_err());
        assert!(tokio::time::timeout(MILLI, sender.send("cancelled")).await.is_err());
        assert_eq!(out.recv().await, Some("first"));
        sender.send("second").await.unwrap();
        drop(sender);
        assert_eq!(out.collect::<Vec<_>>().await, ["second"]);
    }

    async fn a_permit_takes_room_until_it_is_dropped() {
        let p = Pipeline::new().capacity(1);
        let (sender, _flow) = p.sender();
        let permit = sender.reserve().await.unwrap();
        assert!(sender.try_send(1).unwrap_err().is_full());
        let (sent, ()) = tokio::join!(biased; sender.send(2), async { drop(permit) });
        sent.unwrap();
    }

    async fn a_shutdown_waits_for_a_permit() {
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        let all = flow.collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        let permit = sender.reserve().await.unwrap();
        assert!(running.shutdown(HOUR).now_or_never().is_none());
        assert!(sender.try_send(1).unwrap_err().is_closed());
        permit.send(2).unwrap();
        running.wait().await.unwrap();
        assert_eq!(all.get().unwrap(), [2]);
    }

    async fn many_senders_each_keep_their_order_and_the_last_one_ends_the_run() {
        let p = Pipeline::new().capacity(2);
        let (sender, flow) = p.sender();
        let all = flow.collect::<Vec<(u8, u32)>>();
        for (id, sender) in (0..).zip(vec![sender; 4]) {
            tokio::spawn(async move {
                for n in 0..300 {
                    sender.send((id, n)).await.unwrap();
                }
            });
        }
        p.run().await.unwrap();
        let all = all.get().unwrap();
        for id in 0..4 {
            assert!(all.iter().filter(|item| item.0 == id).map(|item| item.1).eq(0..300));
        }
    }

    async fn a_receiver_keeps_its_items_after_the_run() {
        let p = Pipeline::new();
        let mut out = p.iter([1, 2]).receiver();
        assert_eq!(out.try_recv(), Err(TryRecvError::Empty));
        p.run().await.unwrap();
        out.result().await.unwrap();
        assert_eq!([(); 3].map(|()| out.try_recv()), [Ok(1), Ok(2), Err(TryRecvError::Ended)]);
    }

    async fn a_receiver_tells_a_failure_from_the_end() {
        let p = Pipeline::new();
        let mut out = p.iter(["1", "x"]).try_map(str::parse::<u8>).receiver();
        let _running = p.start().await.unwrap();
        assert_eq!((out.recv().await, out.recv().await), (Some(1), None));
        assert_eq!(out.result().await.unwrap_err().stage(), Some("try_map#1"));
    }

    async fn dropping_an_unstarted_pipeline_releases_its_senders_and_receivers() {
        let p = Pipeline::new().capacity(1);
        let (sender, flow) = p.sender();
        let mut out = flow.map(|n| n).receiver();
        sender.send(1).await.unwrap();
        let (sent, received, ()) =
            tokio::join!(biased; sender.send(2), out.recv(), async { drop(p) });
        assert_eq!((sent.unwrap_err().into_inner(), received), (2, None));
        assert_eq!(out.result().await.unwrap_err().kind(), ErrorKind::Aborted);
    }

    async fn a_result_is_there_once_and_only_after_the_run() {
        let p = Pipeline::new();
        let all = p.iter([1]).collect::<Vec<_>>();
        assert_eq!(all.get().unwrap_err().kind(), ErrorKind::Unavailable);
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [1]);
        assert_eq!(all.get().unwrap_err().kind(), ErrorKind::Unavailable);
    }
);
