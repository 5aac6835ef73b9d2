//! Cost against the size of the fleet, as four small charts side by side.

use super::Point;
use crate::report::{count, figure, percentile};

const WIDTH: f64 = 220.0;
const TOP: f64 = 55.0;
const BOTTOM: f64 = 165.0;

type Chart = (&'static str, fn(&Point) -> f64);

const CHARTS: [Chart; 4] = [
    ("Memory of a conductor, MiB", |point| percentile(&point.resident_mib, 0.5)),
    ("Ready after a start, s", |point| percentile(&point.ready_seconds, 0.5)),
    ("Get, ms", |point| point.get_millis),
    ("Filtered first page, ms", |point| point.page_millis),
];

pub fn draw(points: &[Point]) -> String {
    let charts: String = CHARTS.iter().zip(0..).map(|(chart, place)| bars(chart, place, points)).collect();
    let width = WIDTH * CHARTS.len() as f64;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} 210" font-family="sans-serif" font-size="12" text-anchor="middle">
<title>Cost against the number of nodes</title>
<rect width="{width}" height="210" fill="white"/>
{charts}</svg>
"#
    )
}

fn bars((title, value): &Chart, place: u32, points: &[Point]) -> String {
    let (left, highest) = (WIDTH * f64::from(place), points.iter().map(value).fold(0.0, f64::max));
    let text = |x: f64, y: f64, text: &str| format!("<text x=\"{x:.0}\" y=\"{y:.0}\">{text}</text>\n");
    let mut svg = text(left + WIDTH / 2.0, 22.0, title) + &text(left + WIDTH / 2.0, 201.0, "nodes");
    for (point, column) in points.iter().zip(1..) {
        let x = left + WIDTH * f64::from(column) / (points.len() + 1) as f64;
        let height = (BOTTOM - TOP) * value(point) / highest;
        let (edge, top) = (x - 18.0, BOTTOM - height);
        svg += &format!(
            "<rect x=\"{edge:.0}\" y=\"{top:.1}\" width=\"36\" height=\"{height:.1}\" fill=\"#3b6ea5\"/>\n"
        );
        svg += &text(x, top - 6.0, &figure(value(point)));
        svg += &text(x, BOTTOM + 17.0, &count(point.nodes));
    }
    svg
}
