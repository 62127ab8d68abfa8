//! Latency distributions as SVG.

use std::error::Error;

use plotters::prelude::*;

/// Draws the share of items within each latency, in milliseconds, into `docs/figures/NAME.svg`.
pub fn distributions(
    name: &str,
    deadline: f64,
    series: &[(String, Vec<f64>)],
) -> Result<(), Box<dyn Error>> {
    let path = format!("{}/docs/figures/{name}.svg", env!("CARGO_MANIFEST_DIR"));
    let area = SVGBackend::new(&path, (720, 300)).into_drawing_area();
    area.fill(&WHITE)?;
    let all = || series.iter().flat_map(|(_, latencies)| latencies.iter().copied());
    let range = all().fold(deadline, f64::min) * 0.9..all().fold(deadline, f64::max) * 1.1;
    let mut chart = ChartBuilder::on(&area);
    let chart = chart.margin(12).x_label_area_size(36).y_label_area_size(48);
    let mut chart =
        chart.build_cartesian_2d(range.log_scale().with_key_points(TICKS.to_vec()), 0.0..100.0)?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    let mesh =
        mesh.max_light_lines(0).y_labels(5).x_label_formatter(&whole).y_label_formatter(&whole);
    mesh.x_desc("latency (ms)").y_desc("% of items").draw()?;
    let colours = [
        (0, 114, 178),
        (230, 159, 0),
        (0, 158, 115),
        (204, 121, 167),
        (86, 180, 233),
        (213, 94, 0),
    ];
    let lines = series.iter().zip(colours).map(|((label, latencies), (r, g, b))| {
        let share =
            |(index, &latency)| (latency, 100.0 * (index + 1) as f64 / latencies.len() as f64);
        (
            label.as_str(),
            latencies.iter().enumerate().map(share).collect(),
            RGBColor(r, g, b).stroke_width(2),
        )
    });
    for (label, points, style) in
        lines.chain([("deadline", vec![(deadline, 0.0), (deadline, 100.0)], BLACK.into())])
    {
        let line = chart.draw_series(LineSeries::new(points, style))?;
        line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).background_style(WHITE.mix(0.85)).draw()?;
    Ok(area.present()?)
}

const TICKS: [f64; 11] =
    [30.0, 40.0, 60.0, 100.0, 150.0, 200.0, 300.0, 500.0, 1000.0, 3000.0, 10_000.0];
