//! The example, and the figures that the manual gives for a real sensor.

use crate::kit::*;

/// As labelled by the Numenta Anomaly Benchmark.
const WINDOWS: [(&str, &str); 4] = [
    ("2013-12-10 06:25:00", "2013-12-12 05:35:00"),
    ("2013-12-15 17:50:00", "2013-12-17 17:00:00"),
    ("2014-01-27 14:20:00", "2014-01-29 13:30:00"),
    ("2014-02-07 14:55:00", "2014-02-09 14:05:00"),
];

async fn real_sensor_through(settings: &str) -> (Vec<String>, Vec<String>) {
    let data = std::env::var("TEEJOIN_DATA").unwrap();
    let path = format!("{data}/sensor/machine_temperature_system_failure.csv");
    let stages = format!(
        "
        read: {{ type: read_csv, path: '{path}', types: {{ value: float }} }}
        it: {{ inputs: [read], field: value, {settings} }}
        out: {{ type: output, inputs: [it] }}
        bad: {{ type: output, inputs: [it.errors] }}"
    );
    run(&file(&stages)).await.unwrap()
}

#[tokio::test]
async fn the_example_finds_its_one_spike_and_its_cycle() {
    let text = include_str!("../../examples/pipelines/sensor.yaml");
    let (stages, _) = text.split_once("\ntests:").unwrap();
    let stages = stages.replace("samples/", "examples/pipelines/samples/");
    let stages = stages.replace("write_jsonl", "discard").replace("    path: \"-\"\n", "");
    let taps =
        "  out: { type: output, inputs: [alarms] }\n  bad: { type: output, inputs: [cycles] }";
    let file = PipelineFile::parse("sensor.yaml", &format!("{stages}{taps}\n")).unwrap();
    let (alarms, spectra) = run(&file).await.unwrap();
    assert_eq!((alarms.len(), spectra.len()), (1, 13));
    assert_mentions(&alarms[0], &["2024-03-01T06:40:00Z"]);
    spectra.iter().for_each(|spectrum| assert_mentions(spectrum, &[r#""peak_frequency":3.75"#]));
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_anomalies_and_false_alarms_are_as_the_manual_says() {
    for (threshold, expected) in [
        (", threshold: 3", ([0, 261, 156, 153], 1169, 37)),
        (", threshold: 4", ([0, 252, 36, 137], 695, 25)),
        ("", ([0, 239, 0, 110], 255, 12)),
        (", threshold: 6", ([0, 229, 0, 18], 104, 5)),
        (", threshold: 8", ([0, 211, 0, 0], 11, 1)),
    ] {
        let (scored, _) = real_sensor_through(&format!("type: anomaly_score{threshold}")).await;
        assert_eq!(scored.len(), 22_695);
        let (mut inside, mut outside) = ([0; 4], Vec::new());
        let flagged = scored.iter().enumerate().filter(|(_, json)| json.ends_with("true}"));
        for (at, json) in flagged {
            let reading = record(json);
            let time = reading.get("timestamp").and_then(Value::as_text).unwrap();
            match WINDOWS.iter().position(|&(from, to)| (from..=to).contains(&time)) {
                Some(window) => inside[window] += 1,
                None => outside.push(at),
            }
        }
        let alarms = outside.chunk_by(|earlier, later| later - earlier <= 12).count();
        assert_eq!((inside, outside.len(), alarms), expected, "{threshold}");
    }
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_readings_of_a_repeated_hour_are_errors_in_resampling() {
    let settings = "type: resample, time: { field: timestamp, zone: UTC }, period: 5m";
    let (points, errors) = real_sensor_through(settings).await;
    // The twelfth falls into the period that is still open.
    assert_eq!((points.len(), errors.len()), (22_695 - 12, 11));
}
