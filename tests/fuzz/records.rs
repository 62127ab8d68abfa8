//! Records from JSON and CBOR, as queues, checkpoints and variables hold them.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use teejoin::media::{Array, Image};
use teejoin::record::{Record, Value};

use crate::harness::fuzz;
use crate::mutate::Mutator;

pub const JSON: &str =
    r#"{ } [ ] , : null true -0 1E+2 0.1 "a" "a":1, {"a": \u0000 \ud800 \ud83e\udd80 \" {} []"#;
pub const OBJECTS: [&str; 3] = [
    r#"{"a":1,"b":-2.5e3,"é":"x\n\u00e9","l":[1,[true,null],{"a":{}}]}"#,
    r#"{"a": 18446744073709551615, "b": "99999999999999999999"}"#,
    r#"{"at":{"\u0000time":"2020-04-03T14:05:06.5Z"}}"#,
];

fn cbor(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(record, &mut bytes).unwrap();
    bytes
}

/// Bytes are compared, since NaN is not equal to itself.
fn assert_it_is_stored_as_it_is(record: &Record) {
    let bytes = cbor(record);
    assert_eq!(cbor(&ciborium::from_reader(&bytes[..]).unwrap()), bytes);
    assert!(!record.to_string().is_empty());
}

#[test]
fn damaged_json_is_refused_or_is_a_record_that_can_be_stored() {
    fuzz(2000, &Mutator::new(OBJECTS, JSON), async |input: &[u8], _: &mut Rng| {
        serde_json::from_slice(input).map(|record| assert_it_is_stored_as_it_is(&record)).is_ok()
    });
}

#[test]
fn damaged_cbor_is_refused_or_is_a_record_that_can_be_stored() {
    let values: [Value; 6] = [
        (SystemTime::UNIX_EPOCH - Duration::from_millis(1500)).into(),
        Value::Bytes([0, 255].into()),
        Array::new(&[2, 1], vec![0.5, -1.0]).unwrap().into(),
        Array::from(Vec::<f32>::new()).into(),
        Image::new(1, 2, 3, vec![7; 6]).unwrap().into(),
        serde_json::from_str(OBJECTS[0]).unwrap(),
    ];
    let corpus = values.map(|value| cbor(&Record::from_iter([("it", value)])));
    // The heads of integers of 4 and 8 bytes, and of lengths.
    let tokens = "\x1a\x7f\x7f\x7f\x7f \x1b\x7f\0\0\0\0\0\0\0 ;\x7f\0\0\0\0\0\0\0 [ { _ \x7f \x01";
    fuzz(2000, &Mutator::new(corpus, tokens), async |input: &[u8], _: &mut Rng| {
        ciborium::from_reader(input).map(|record| assert_it_is_stored_as_it_is(&record)).is_ok()
    });
}
