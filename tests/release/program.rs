//! A user's program, which stores one of everything.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use teejoin::Outcome;
use teejoin::messaging::Options;
use teejoin::record::Record;
use teejoin::shared::{Map, SharedMut, Variable};
use teejoin::stages::{KeyContext, KeyHandler, Removal, Window};

use super::*;

pub const KEY: [u8; 32] = [7; 32];
pub const SECRET: &[u8] = b"tee and join";

const FILE: &str = r#"version: 1
settings: { capacity: 64 }
stores:
  disk: { sqlite: "${STORE}" }
checkpoints: { name: shop, store: disk }
variables:
  sold: { type: counter, mutable: true, eternal: true, store: disk }
composites:
  real_orders:
    parameters: { skipped: 0 }
    stages:
      keep: { type: filter, inputs: [in], when: r.items > 0 }
      head: { type: skip, inputs: [keep], count: "${skipped}" }
    output: head
stages:
  orders: { type: read_queue, store: disk, queue: orders, until_empty: true }
  real: { type: real_orders, inputs: [orders] }
  count: { type: update_variable, inputs: [real], variable: sold, value_from: items }
  total: { type: get_variable, inputs: [count], variable: sold, into: sold }
  counted: { type: output, inputs: [total] }
  readings: { type: input }
  hourly:
    type: window
    inputs: [readings]
    time: { field: time }
    size: 1h
    by: [room]
    saved: true
    fields:
      n: count()
      kinds: count_distinct(x)
      sum: sum(x)
      mean: mean(x)
      spread: stddev(x)
      min: min(x)
      max: max(x)
      first: first(x)
      last: last(x)
      all: collect(x)
  summaries: { type: output, inputs: [hourly] }
"#;

type Event = (char, u32);

#[derive(Serialize, Deserialize)]
struct Sum(u32);

impl KeyHandler<char, Event> for Sum {
    type Output = Event;

    fn on_item(&mut self, (_, n): Event, _: &mut KeyContext<'_, char, Event>) -> StageResult {
        self.0 += n;
        Ok(())
    }

    fn on_remove(self, _: Removal, cx: &mut KeyContext<'_, char, Event>) -> StageResult {
        cx.emit((*cx.key(), self.0));
        Ok(())
    }
}

/// Sums by key, in a window and as keyed state.
pub fn saving_stages(events: Flow<Event>) -> [Outcome<BTreeMap<char, u32>>; 2] {
    let [for_windows, for_keys] = events.broadcast();
    let windows = for_windows.tumbling_window(HOUR).event_time(|_| UNIX_EPOCH);
    let windows = windows.by_key(|event| event.0).saved().fold(0, |sum, event| sum + event.1);
    let keys = for_keys.keyed_state(|event| event.0).saved().process(|_| Sum(0));
    [windows.named("windows").map(Window::into_parts).collect(), keys.named("keys").collect()]
}

pub async fn stock(store: &Store) -> SharedMut<Map<String, u32>> {
    Variable::new("stock", Map::default()).mutable().eternal().store(store).open().await.unwrap()
}

pub fn with_store(file: PipelineFile, path: &Path) -> PipelineFile {
    file.with_var("STORE", path.to_str().unwrap())
}

fn record(json: &str) -> Record {
    serde_json::from_str(json).unwrap()
}

pub async fn write_from_rust(store: &Store) {
    let options = Options::new().subject_by(|n| format!("job.{n}")).priority_by(|n| *n as u8);
    let jobs = store.queue_with::<u32>("jobs", options).await.unwrap();
    jobs.send_all(&[1, 2, 3, 4]).await.unwrap();
    let consumer = jobs.consumer().await.unwrap();
    consumer.recv().await.unwrap().reject("unlucky").await.unwrap();
    consumer.recv().await.unwrap().retry("later").await.unwrap();

    let stock = stock(store).await;
    stock.insert("tees".into(), 7).await.unwrap();
    stock.insert("joins".into(), 1).await.unwrap();
    stock.remove("joins".into()).await.unwrap();

    let p = Pipeline::new().checkpoints(store, "typed");
    let (sender, events) = p.sender();
    saving_stages(events);
    let running = p.start().await.unwrap();
    for event in [('a', 1), ('b', 2), ('a', 3)] {
        sender.send(event).await.unwrap();
    }
    running.shutdown(HOUR).await.unwrap();
}

async fn write_from_a_file(store: &Store, path: &Path, folder: &Path) {
    let orders = store.queue("orders").await.unwrap();
    orders.send(&record(r#"{"items":2}"#)).await.unwrap();
    let file = with_store(PipelineFile::parse("pipeline.yaml", FILE).unwrap(), path);
    let mut loaded = Registry::new().load(&file).await.unwrap().profiled();
    let readings = loaded.sender("readings").unwrap();
    let [summaries, counted] = ["summaries", "counted"].map(|name| loaded.receiver(name).unwrap());
    let live = loaded.start().await.unwrap();
    assert_eq!(counted.count().await, 1);
    for x in [3, 1, 5] {
        let reading = format!(r#"{{"time":"2020-01-01T00:30:00Z","room":"hall","x":{x}}}"#);
        readings.send(record(&reading)).await.unwrap();
    }
    fs::write(folder.join("pipeline.yaml"), live.save().await.unwrap().to_string()).unwrap();
    let (emitted, result) = tokio::join!(summaries.count(), live.shutdown(HOUR));
    assert_eq!((emitted, result.err().map(|error| error.to_string())), (0, None));
    fs::write(folder.join("profile.json"), live.profile().to_string()).unwrap();
    orders.send(&record(r#"{"items":5}"#)).await.unwrap();
}

#[tokio::test]
#[ignore = "writes the folder of a new release"]
async fn new_release() {
    let folder = home().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir(&folder).expect("this version has been released");
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("store.sqlite");
    let store = Store::sqlite(&path).await.unwrap();
    let p = Pipeline::new();
    p.iter([SECRET.to_vec()]).encrypt(&KEY).write_bytes(folder.join("secret.bin"));
    p.run().await.unwrap();
    #[cfg(feature = "nats")]
    crate::jetstream::write_sample(&folder).await;
    write_from_rust(&store).await;
    write_from_a_file(&store, &path, &folder).await;
    let copy = folder.join("store.sqlite");
    let db = rusqlite::Connection::open(path).unwrap();
    db.execute("VACUUM INTO ?", [copy.to_str().unwrap()]).unwrap();
    fs::write(folder.join("settings.txt"), settings_of_stage_types().join("\n") + "\n").unwrap();
}

/// Each type's name, then its ports and its settings. A `!` marks one that must be given.
pub fn settings_of_stage_types() -> Vec<String> {
    let line = |info: &teejoin::config::TypeInfo| {
        let schema = info.schema();
        let mut words = vec![info.name().to_owned()];
        words.extend(info.inputs().iter().map(|port| format!("<{port}")));
        words.extend(info.outputs().iter().map(|port| format!(">{port}")));
        for name in schema["properties"].as_object().into_iter().flat_map(|all| all.keys()) {
            let is_required =
                schema["required"].as_array().is_some_and(|r| r.contains(&name.clone().into()));
            words.push(format!("{name}{}", if is_required { "!" } else { "" }));
        }
        words.join(" ")
    };
    Registry::new().types().map(line).collect()
}
