//! State whose keys were placed and told apart as in release 0.1.0, where `1` and `1.0` differed.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::config::{PipelineFile, Registry};
use crate::messaging::Store;
use crate::prelude::*;
use crate::record::{Record, Value};
use crate::stages::Replicas;
use crate::{Checkpoint, SavedState};

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct OldKey(Value);

impl PartialEq for OldKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_identical(&other.0)
    }
}

impl Eq for OldKey {}

impl Hash for OldKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Value::Float(float) => state.write(&float.to_bits().to_le_bytes()),
            other => other.hash(state),
        }
    }
}

#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct OldScan {
    #[input(on_key)]
    input: Input<OldKey>,
    #[output]
    out: Output<()>,
    states: std::collections::HashMap<[OldKey; 1], Record>,
}

impl OldScan {
    fn on_key(&mut self, key: OldKey) -> StageResult {
        self.states.insert([key], Record::from_iter([("n", 1)]));
        Ok(())
    }

    /// Only a stage that has this hook saves.
    fn restore(&mut self, _: &SavedState) -> StageResult {
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        let states = self.states.iter().map(|(key, state)| (key.to_vec(), state));
        checkpoint.save(&(["k"], std::collections::HashMap::<_, _>::from_iter(states)))
    }
}

const SCAN: &str = "type: scan, state: { n: 0 }, script: 'state.n += 1; r.n = state.n;'";
const WINDOW: &str = "type: window, size: 2";

fn old_windows(keys: Flow<OldKey>) -> Flow<()> {
    let totals = [("settings", r#" by ["k"]"#.into()), ("totals", Value::List([].into()))];
    let windows = keys.tumbling_window(2).by_key(OldKey::clone).saved();
    windows.fold(Record::from_iter(totals), |totals, _| totals).named("windows").map(drop)
}

/// Has the old stage save one record of each key, and gives the stage of today another.
async fn resume(stage: &'static str, replicas: usize, keys: &str) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    let (path, keys) = (folder.path().join("store"), keys.split(' '));
    let keys: Vec<Value> = keys.map(|key| serde_json::from_str(key).unwrap()).collect();

    let p = Pipeline::new().checkpoints(&Store::sqlite(&path).await.unwrap(), "keys");
    let (sender, flow) = p.sender::<OldKey>();
    let old = move |keys: Flow<OldKey>| match stage {
        SCAN => keys.then("scan", OldScan::default()),
        _ => old_windows(keys),
    };
    let sharing = Replicas::by_key(replicas, OldKey::clone);
    let _ = p.within("it", || flow.replicate("replicas", sharing, old)).for_each(drop);
    let running = p.start().await.unwrap();
    for key in &keys {
        sender.send(OldKey(key.clone())).await.unwrap();
    }
    running.shutdown(Duration::from_secs(3600)).await.unwrap();
    drop((running, sender));
    // That release wrote no such rows.
    let store = Store::sqlite(&path).await.unwrap();
    store.forget_states("keys", |row| row.ends_with(".about")).await.unwrap();
    drop(store);

    let text = format!(
        "
version: 1
stores: {{ disk: {{ sqlite: {path:?} }} }}
checkpoints: {{ name: keys, store: disk }}
stages:
  from: {{ type: input }}
  it: {{ {stage}, inputs: [from], by: [k], saved: true, replicas: {{ count: {replicas}, by: [k] }} }}
  out: {{ type: output, inputs: [it] }}"
    );
    let file = PipelineFile::parse("keys.yaml", &text).unwrap();
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let (from, out) = (loaded.sender("from").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.map_err(|error| error.to_string())?;
    for key in keys {
        let _ = from.send(Record::from_iter([("k", key)])).await;
    }
    from.close();
    let out = out.map(|record| record.to_string()).collect::<Vec<_>>();
    let (mut out, result) = tokio::join!(out, live.wait());
    out.sort();
    result.map(|_| out).map_err(|error| error.to_string())
}

#[tokio::test]
async fn keys_go_on_from_their_state_in_whichever_replica_now_has_them() {
    for (replicas, keys) in
        [(4, r#""a" "b" 0.5 1 1.5 2 3 null true"#), (1, "1.0 2.0"), (4, "1.0 2.0 3.0 4.0")]
    {
        for (stage, rest) in [(SCAN, r#","n":2"#), (WINDOW, "")] {
            let mut each = Vec::from_iter(keys.split(' ').map(|k| format!(r#"{{"k":{k}{rest}}}"#)));
            each.sort();
            assert_eq!(resume(stage, replicas, keys).await.unwrap(), each);
        }
    }
}

#[tokio::test]
async fn two_keys_that_are_now_one_are_refused() {
    for (stage, why) in [(SCAN, "two states for [1"), (WINDOW, "are now equal")] {
        let error = resume(stage, 1, "1 1.0").await.unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}
