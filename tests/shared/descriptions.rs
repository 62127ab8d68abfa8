//! Variables as data, and the rule that picks a protocol.

use teejoin::messaging::Store;
use teejoin::shared::*;

use crate::support::*;

const TEXT: &str = r#"{"version":1,"name":"t","type":"Map<String, u32>","protocol":"causal","groups":2,"replicas":3,"size_hint":4096}"#;

on_two_workers! {
    async fn a_description_is_written_deployed_and_opened() {
        let table = Variable::new("t", Map::<String, u32>::default());
        let table = table.protocol(Protocol::Causal).groups(2).replicas(3).size_hint(4096);
        assert_eq!(serde_json::to_string(&table.describe()).unwrap(), TEXT);

        let (store, plan) = (Store::memory(), [serde_json::from_str::<Description>(TEXT).unwrap()]);
        store.deploy(&plan).await.unwrap();
        let error = Variable::from_description(&plan[0], &store, Counter(0)).open().await.unwrap_err();
        assert_mentions(error, &["described as a `Map<String, u32>`", "`Counter`"]);
        let error = store.deploy(&[Description::new("t", "Counter")]).await.unwrap_err();
        assert_mentions(error, &["`t`", "causal, groups: 2"]);
        let table = Variable::from_description(&plan[0], &store, Map::from_iter([("a".to_owned(), 1_u32)]));
        assert_eq!(table.open().await.unwrap().lookup(&"a".into()).await.unwrap(), Some(1));
    }

    async fn a_bad_description_deploys_nothing() {
        let store = Store::memory();
        let later = serde_json::from_str(&TEXT.replace(r#""version":1"#, r#""version":2"#)).unwrap();
        let error = store.deploy(&[Description::new("first", "Counter"), later]).await.unwrap_err();
        assert_mentions(error, &["`t`", "version 2"]);
        assert!(!store.forget_variable("first").await.unwrap());
        let misspelt = serde_json::from_str::<Description>(&TEXT.replace("groups", "grups"));
        assert_mentions(misspelt.unwrap_err(), &["grups"]);
    }
}

#[test]
fn the_rule_picks_the_strongest_protocol_that_is_cheap_enough() {
    use Consistency::*;
    let load = |needs, reads, writes| {
        Workload::new(needs).reads_per_second(reads).writes_per_second(writes)
    };
    for (workload, protocol, groups, why) in [
        (load(Causal, 100, 5), Protocol::Atomic, 1, "so few reads"),
        (load(Causal, 101, 5), Protocol::Causal, 1, "101 reads"),
        (load(Flushed, 5, 100), Protocol::Atomic, 1, "so few writes"),
        (load(Flushed, 0, 100_000), Protocol::Buffered, 1, "batches"),
        (load(Atomic, 3000, 2000).keyed(), Protocol::Atomic, 3, "need 3 groups."),
        (load(Atomic, 3000, 2000), Protocol::Atomic, 1, "no keys"),
        (load(Causal, 1000, 0).size_hint(1 << 30).keyed(), Protocol::Causal, 16, "16 groups"),
        (load(Atomic, u64::MAX, u64::MAX).keyed(), Protocol::Atomic, 64, "fall behind"),
    ] {
        let choice = workload.choose();
        assert_eq!((choice.protocol(), choice.groups()), (protocol, groups), "{workload:?}");
        assert_mentions(choice.reason(), &[why]);
    }
}
